"""From an agent's raw actions to the environment's, and from its masks to flat ones."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from array_api_compat import array_namespace

from playout.envs.parts import Part, checked_parts, nest
from playout.errors import PlayoutError

UNBOUNDED = 1e15  # a bound beyond this, such as finfo.max, only stands in for infinity


class Actions:
    """A raw action is float32 [choices + controls]: the index of each discrete choice, then each
    continuous control on a scale where -1 and 1 are its bounds.
    """

    def __init__(self, space: Any) -> None:
        self.space = space
        self.parts = sorted(checked_parts(space, "action"), key=lambda part: not part.discrete)
        self.counts = tuple(int(n) for part in self.parts if part.discrete for n in part.counts)
        self.controls = sum(part.size for part in self.parts if not part.discrete)
        self.size = len(self.counts) + self.controls
        ends = np.cumsum([part.size for part in self.parts]).tolist()
        columns = [slice(end - part.size, end) for part, end in zip(self.parts, ends, strict=True)]
        self._decoders = list(map(_decoder, self.parts, columns))

    @property
    def bounded(self) -> bool:
        return all(part.discrete or _span(part)[0].all() for part in self.parts)

    def decode(self, raw: Any) -> Any:
        """For a NumPy or JAX array with any leading axes, which every part of the result keeps."""
        return nest(self.space, self.parts, self.decode_parts(raw))

    def decode_parts(self, raw: Any) -> list[Any]:
        return [decode(raw) for decode in self._decoders]

    def decode_each(self, raw: np.ndarray) -> list[Any]:
        """[N, size] -> N actions, each ready for one environment's `step`."""
        columns = [
            column.tolist() if part.discrete and not part.shape else list(column)
            for part, column in zip(self.parts, self.decode_parts(raw), strict=True)
        ]
        if not self.parts[0].path:
            return columns[0]
        return [nest(self.space, self.parts, row) for row in zip(*columns, strict=True)]

    def encode(self, columns: Sequence[np.ndarray]) -> np.ndarray:
        """Raw actions [N, size], from each part's own values [N, *shape]."""
        raw = []
        for part, values in zip(self.parts, columns, strict=True):
            if part.discrete:
                raw.append(values - part.start)
            else:
                bounded, centre, reach = _span(part)
                x = (values.clip(part.space.low, part.space.high) - centre) / (reach + (reach == 0))
                raw.append(np.where(bounded, x, np.arcsinh(x)))
        return np.hstack([x.reshape(len(x), -1) for x in raw]).astype(np.float32)

    def at_random(self, rng: np.random.Generator, rows: int, mask: Any = None) -> np.ndarray:
        """Raw actions [rows, size], each as likely as any other that a flat `mask` allows."""
        odds = rng.random((rows, sum(self.counts))) + (0 if mask is None else mask)
        choices = [options.argmax(axis=1) for options in self.split_mask(odds)]
        controls = rng.uniform(-1, 1, (rows, self.controls))
        return np.column_stack([*choices, controls]).astype(np.float32)

    def flat_mask(self, mask: Any, xp: Any = np) -> Any:
        """One flag per option of each choice, from that or from one mask per choice."""
        if isinstance(mask, Mapping):
            mask = [mask[key] for key in sorted(mask, key=str) if mask[key] is not None]
        if isinstance(mask, list | tuple) and len(mask) and np.ndim(mask[0]):
            mask = xp.concatenate([xp.ravel(xp.asarray(one)) for one in mask])
        flat = xp.ravel(xp.asarray(mask))
        if flat.size != sum(self.counts) or flat.dtype == object:
            raise PlayoutError(
                f"the action mask has shape {xp.shape(xp.asarray(mask))}, but the action space "
                f"has {sum(self.counts)} discrete options"
            )
        return flat != 0

    def split_mask(self, mask: Any) -> list[Any]:
        """[..., options] -> one [..., count] for each choice."""
        ends = np.cumsum(self.counts).tolist()
        return [mask[..., end - n : end] for n, end in zip(self.counts, ends, strict=True)]


def _decoder(part: Part, columns: slice) -> Callable[[Any], Any]:
    def own(raw: Any) -> Any:
        return raw[..., columns].reshape(raw.shape[:-1] + part.shape)

    def typed(value: Any) -> Any:
        dtype = part.space.dtype
        if not isinstance(value, np.ndarray | np.generic) and dtype.itemsize == 8:
            dtype = f"{dtype.kind}4"  # JAX works in 32 bits
        return value.astype(dtype)

    if part.discrete:
        return lambda raw: typed(own(raw).astype(np.int32) + part.start)

    low, high = part.space.low, part.space.high
    bounded, centre, reach = _span(part)
    whole = part.space.dtype.kind != "f"

    def decode(raw: Any) -> Any:
        x = own(raw)
        if not bounded.all():  # nothing gives a scale, so any magnitude must be within reach
            xp = array_namespace(x)
            x = xp.where(bounded, x, xp.sinh(x.clip(-30, 30)))
        x = x * reach + centre
        return typed((x.round() if whole else x).clip(1.0 * low, 1.0 * high))

    return decode


def _span(part: Part) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Which controls have both bounds, where a raw 0 lies, and how far from it a raw 1."""
    low, high = part.space.low, part.space.high
    bounded = (low > -UNBOUNDED) & (high < UNBOUNDED)
    below, above = (np.where(bounded, b.astype(float), u) for b, u in ((low, -1), (high, 1)))
    # With one bound only, the policy starts at the allowed point that is nearest to zero.
    return bounded, np.clip((above + below) / 2, low, high), (above - below) / 2
