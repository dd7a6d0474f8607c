"""From a picture's bytes to the pixels that a person would see. Pillow comes with the extra russet[full]."""

import io
import math
import warnings
from collections.abc import Callable
from typing import TypeVar

from PIL import ExifTags, Image

from inference.pictures import MAX_PIXELS
from inference.runner.prompts.pictures.metadata import without_metadata

ResultT = TypeVar("ResultT")

FORMATS = ("PNG", "JPEG", "WEBP", "GIF")  # Pillow knows dozens more, and some start other programs.
LOW_DETAIL_SIDE = 512
# Some processors would take 16 million pixels, for which an encoder needs minutes and gigabytes.
SHOWN_PIXELS = 2048 * 2048
SHORTEST_SIDE = 4  # Processors take a side of 1 or 3 for the colour channels.

warnings.simplefilter("ignore", Image.DecompressionBombWarning)  # Our own limit is lower.

# What turns a picture upright, by its EXIF orientation.
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


class BadPicture(Exception):
    """Says what is wrong with a picture, and what to do about it."""


def count_pixels(data: bytes) -> int:
    """Reads only the header."""
    return _read(data, lambda image: math.prod(image.size))


def decoded_size(data: bytes, *, low_detail: bool) -> tuple[int, int]:
    """The size that `decode` gives. It raises the same errors, but spares the work of scaling."""
    return _scaled(*_read(data, _upright_size), low_detail)


def decode(data: bytes, *, low_detail: bool) -> Image.Image:
    """Upright, in RGB, on white where it is transparent. Of an animation, the first frame."""
    image = _read(data, _upright)
    return image.resize(_scaled(*image.size, low_detail), Image.Resampling.LANCZOS, reducing_gap=3)


def _read(data: bytes, reader: Callable[[Image.Image], ResultT]) -> ResultT:
    try:
        return reader(_open(data))
    except Exception:  # Each of Pillow's decoders has errors of its own.
        image = _open(without_metadata(data))
    try:
        return reader(image)
    except Exception:
        raise BadPicture("Its data is damaged or cut short. Send the whole file.") from None


def _upright(stored: Image.Image) -> Image.Image:
    image = _opaque(stored)
    # Pillow's `exif_transpose` would also write the tags back, and fail on any that has the wrong type.
    turn = _TURNS.get(_orientation(stored))
    return image if turn is None else image.transpose(turn)


def _upright_size(image: Image.Image) -> tuple[int, int]:
    width, height = image.size
    image.draft(None, (1, 1))  # A JPEG is then decoded at an eighth of its size.
    _opaque(image)
    return (height, width) if _orientation(image) in (5, 6, 7, 8) else (width, height)


def _orientation(image: Image.Image) -> int:
    """Metadata that cannot be read leaves a picture as it is stored, as it does in a browser."""
    try:
        return int(image.getexif().get(ExifTags.Base.Orientation, 1))
    except Exception:
        return 1


def _scaled(width: int, height: int, low_detail: bool) -> tuple[int, int]:
    scale = LOW_DETAIL_SIDE / max(width, height) if low_detail else math.sqrt(SHOWN_PIXELS / (width * height))
    width, height = (max(int(side * min(scale, 1)), SHORTEST_SIDE) for side in (width, height))
    return width, height


def _open(data: bytes) -> Image.Image:
    limit = f"the limit is {MAX_PIXELS:,}. Scale it down."
    try:
        image = Image.open(io.BytesIO(data), formats=FORMATS)
    except Image.DecompressionBombError:
        raise BadPicture(f"It has too many pixels: {limit}") from None
    except Exception:
        raise BadPicture("Its data is no PNG, JPEG, WebP or GIF file. Send one of those, whole.") from None
    if image.width * image.height > MAX_PIXELS:
        raise BadPicture(f"It has {image.width} by {image.height} pixels, and {limit}")
    return image


def _opaque(image: Image.Image) -> Image.Image:
    if image.mode == "I;16":  # Converting would clip it, and not scale it.
        image = image.point(lambda value: value / 257).convert("L")
    if not image.has_transparency_data:
        image.load()
        return image if image.mode == "RGB" else image.convert("RGB")
    layer, paper = image.convert("RGBA"), Image.new("RGB", image.size, "white")
    paper.paste(layer, mask=layer)
    return paper
