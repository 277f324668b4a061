"""Settings are frozen dataclasses whose fields carry their own help text and limits."""

import dataclasses
import math
import numbers
import types
import typing
from collections.abc import Collection, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from playout.errors import PlayoutError, unknown

S = TypeVar("S")
UNNAMED = "(given in Python)"


@dataclasses.dataclass(frozen=True)
class Given:
    """A setting that is code or data, with the name by which it can be found again, if any."""

    thing: Any
    name: str | None


def setting(
    default: Any,
    text: str,
    *,
    low: float = -math.inf,
    high: float = math.inf,
    positive: bool = False,
    choices: Sequence[str] = (),
) -> Any:
    """Declares a field that users set. `low` and `high` are allowed values themselves."""
    limits = {"low": low, "high": high, "positive": positive, "choices": choices}
    return dataclasses.field(default=default, metadata={"help": text, **limits})


def changed(cls: Any, name: str, default: Any) -> Any:
    """A setting of `cls`, for a subclass that wants another default."""
    return dataclasses.field(default=default, metadata=declared(cls)[name].metadata)


def declared(cls: Any) -> dict[str, dataclasses.Field[Any]]:
    return {field.name: field for field in dataclasses.fields(cls) if field.metadata}


def kind_of(field: dataclasses.Field[Any]) -> Any:
    """bool, int, float, str or tuple, None allowed or not; or Any, unchecked."""
    hint: Any = field.type
    if isinstance(hint, types.UnionType):
        hint = typing.get_args(hint)[0]
    return typing.get_origin(hint) or hint


def item_kind(field: dataclasses.Field[Any]) -> Any:
    """int, float or str, for a tuple."""
    hint: Any = field.type
    inner = typing.get_args(hint)[0]
    return typing.get_args(inner)[0] if isinstance(hint, types.UnionType) else inner


def build(cls: type[S], values: Mapping[str, Any]) -> S:
    """Checks every value. None leaves a setting at its default."""
    fields = declared(cls)
    for name in values.keys() - fields.keys():
        raise unknown("setting", name, fields)
    return cls(**{k: _checked(fields[k], v) for k, v in values.items() if v is not None})


def split(values: Mapping[str, Any], *groups: Collection[str]) -> list[dict[str, Any]]:
    """The values that belong to each group of names. Any other is refused."""
    known = [name for group in groups for name in group]
    for name in values.keys() - known:
        raise unknown("setting", name, known)
    return [{name: x for name, x in values.items() if name in group} for group in groups]


def to_json(settings: Any) -> dict[str, Any]:
    """A value that was given as a Python object is only noted as such."""
    plain = (bool, int, float, str, tuple, type(None))
    named = {k: v.name or UNNAMED for k, v in vars(settings).items() if isinstance(v, Given)}
    return {k: v if isinstance(v, plain) else UNNAMED for k, v in vars(settings).items()} | named


def spelt(ranges: Mapping[str, Any]) -> list[str]:
    """As the command line has them: NAME=LOW:HIGH."""
    return [f"{name}={':'.join(map(str, np.ravel(ends)))}" for name, ends in ranges.items()]


def _checked(field: dataclasses.Field[Any], value: Any, kind: Any = None) -> Any:
    kind = kind or kind_of(field)
    if kind is Any:
        return value
    if kind is tuple:
        value = spelt(value) if isinstance(value, Mapping) else value
        items = value if isinstance(value, list | tuple) else [value]
        return tuple(_checked(field, item, item_kind(field)) for item in items)
    if kind is str:
        if (choices := field.metadata["choices"]) and value not in choices:
            raise unknown(field.name, str(value), choices)
        if not isinstance(value, str):
            raise PlayoutError(f"{field.name} must be text, not {value!r}.")
        return value
    if kind is bool:
        if value not in (True, False):
            raise PlayoutError(f"{field.name} must be true or false, not {value!r}.")
        return bool(value)
    return _number(field, kind, value)


def _number(field: dataclasses.Field[Any], kind: type, value: Any) -> Any:
    limits = field.metadata
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or not math.isfinite(value):
        wanted = "a finite number"
    elif kind is int and value % 1:
        wanted = "a whole number"
    elif limits["positive"] and value <= 0:
        wanted = "above 0"
    elif value < limits["low"]:
        wanted = f"at least {limits['low']:,}"
    elif value > limits["high"]:
        wanted = f"at most {limits['high']:,}"
    else:
        return kind(value)
    raise PlayoutError(f"{field.name} must be {wanted}, not {value!r}.")
