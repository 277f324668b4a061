"""Frames as a GIF or an MP4."""

import base64
import functools
import itertools
import shutil
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
from PIL import GifImagePlugin, Image, ImageChops, ImageDraw, ImageFont

from playout.errors import PlayoutError
from playout.runs.files import write_file
from playout.runs.text import shown

PAPER, INK, BAR = (250, 250, 248), (28, 32, 38), 24
WIDEST, NARROWEST = 640, 320
PAUSE = 1.0  # seconds on the last frame


@dataclass(frozen=True)
class Film:
    path: Path
    frames: int
    summary: str  # of what happened in it

    def __fspath__(self) -> str:
        return str(self.path)

    def _repr_html_(self) -> str:
        data = base64.b64encode(self.path.read_bytes()).decode()
        if self.path.suffix.lower() == ".gif":
            return f'<img alt="The policy" src="data:image/gif;base64,{data}">'
        return f'<video controls loop src="data:video/mp4;base64,{data}"></video>'


@functools.cache
def font(size: int) -> Any:
    """matplotlib ships one with pieces, suits and arrows."""
    home = Path(str(find_spec("matplotlib").origin)).parent  # type: ignore[union-attr]
    return ImageFont.truetype(home / "mpl-data/fonts/ttf/DejaVuSansMono.ttf", size)


def of_texts(texts: list[str]) -> list[Image.Image]:
    """All of one size."""
    blocks = [[shown(line).expandtabs()[:100] for line in x.splitlines()[:60]] for x in texts]
    columns = max((len(line) for lines in blocks for line in lines), default=1)
    size = int(np.clip(WIDEST / (0.6 * (columns + 2)), 10, 30))
    shape = (
        max(int(0.603 * size * columns) + 2 * size, NARROWEST),
        int(1.2 * size * (max(map(len, blocks)) + 1.5)),
    )
    pictures = [Image.new("RGB", shape, PAPER) for _ in blocks]
    for picture, lines in zip(pictures, blocks, strict=True):
        for row, line in enumerate(lines):
            place = (shape[0] - 0.603 * size * columns) / 2, size * (0.8 + 1.2 * row)
            ImageDraw.Draw(picture).text(place, line, INK, font(size))
    return pictures


def captioned(picture: Image.Image, caption: str) -> Image.Image:
    """At a size that is easy to see, with even sides for H.264."""
    if (width := picture.width) < NARROWEST:
        times = -(-NARROWEST // width)
        picture = picture.resize((times * width, times * picture.height), Image.Resampling.NEAREST)
    picture.thumbnail((WIDEST, WIDEST))
    whole = Image.new("RGB", (picture.width // 2 * 2, picture.height // 2 * 2 + BAR), INK)
    whole.paste(picture)
    ImageDraw.Draw(whole).text((8, whole.height - BAR + 4), shown(caption), PAPER, font(13))
    return whole


def gif(frames: Iterator[Image.Image], fps: float) -> tuple[bytes, int]:
    """Each frame is the part that changed. Pillow's `save` would hold them all until the end."""
    before = next(frames)
    patch, corner, count = _paletted(before), (0, 0), 1
    blocks = GifImagePlugin.getheader(patch, info={"loop": 0})[0]
    encoded = functools.partial(GifImagePlugin.getdata, include_color_table=True)
    for frame in frames:  # a patch is written once it is known not to be the last
        blocks += encoded(patch, corner, duration=10 * round(100 / fps))
        frame = frame.resize(before.size)
        changed = ImageChops.difference(frame, before).getbbox() or (0, 0, 1, 1)
        patch, corner = _paletted(frame.crop(changed)), changed[:2]
        before, count = frame, count + 1
    return b"".join([*blocks, *encoded(patch, corner, duration=1000 * PAUSE), b";"]), count


def _paletted(picture: Image.Image) -> Image.Image:
    return picture.quantize(128, Image.Quantize.FASTOCTREE)


def require_encoder(file: Path) -> None:
    if file.suffix.lower() == ".mp4" and not shutil.which("ffmpeg"):
        raise PlayoutError("An MP4 needs the program ffmpeg. Install it, or write a .gif.")


def save(frames: Iterator[Image.Image], fps: float, file: Path) -> int:
    """Returns how many there were."""
    if file.suffix.lower() == ".gif":
        content, count = gif(frames, fps)
        write_file(file, content)
        return count
    first, counter = next(frames), itertools.count()

    def encode(path: Path) -> None:
        source = f"-f rawvideo -pix_fmt rgb24 -s {first.width}x{first.height} -r {fps} -i -"
        words = ["ffmpeg", *f"-v error {source} -pix_fmt yuv420p -f mp4".split(), f"file:{path}"]
        with subprocess.Popen(words, stdin=subprocess.PIPE) as ffmpeg:
            for frame, _ in zip(itertools.chain([first], frames), counter, strict=False):
                ffmpeg.stdin.write(frame.resize(first.size).tobytes())  # type: ignore[union-attr]
        if ffmpeg.returncode:
            raise OSError(0, "ffmpeg failed, and says why above")

    write_file(file, encode)
    return next(counter)
