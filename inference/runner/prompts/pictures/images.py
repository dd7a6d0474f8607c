"""From a picture's bytes to the pixels that a person would see. Pillow comes with the extra russet[full]."""

import io
import math
import warnings

from PIL import Image, ImageOps

from inference.pictures import MAX_PIXELS

FORMATS = ("PNG", "JPEG", "WEBP", "GIF")  # Pillow knows dozens more, and some start other programs.
LOW_DETAIL_SIDE = 512
# Some processors would take 16 million pixels, for which an encoder needs minutes and gigabytes.
SHOWN_PIXELS = 2048 * 2048
SHORTEST_SIDE = 4  # Processors take a side of 1 or 3 for the colour channels.

warnings.simplefilter("ignore", Image.DecompressionBombWarning)  # Our own limit is lower.


class BadPicture(Exception):
    """Says what is wrong with a picture, and the hint."""


def count_pixels(data: bytes) -> int:
    """Reads only the header."""
    return math.prod(_open(data).size)


def decode(data: bytes, *, low_detail: bool) -> Image.Image:
    """Upright, in RGB, on white where it is transparent. Of an animation, the first frame."""
    image = _open(data)
    try:
        ImageOps.exif_transpose(image, in_place=True)
        image = _opaque(image)
    except Exception:  # Each of Pillow's decoders has errors of its own.
        raise BadPicture("Its data is damaged or cut short. Send the whole file.") from None
    width, height = image.size
    scale = LOW_DETAIL_SIDE / max(width, height) if low_detail else math.sqrt(SHOWN_PIXELS / (width * height))
    width, height = (max(int(side * min(scale, 1)), SHORTEST_SIDE) for side in image.size)
    return image.resize((width, height), Image.Resampling.LANCZOS, reducing_gap=3)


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
        return image.convert("RGB")
    layer, paper = image.convert("RGBA"), Image.new("RGB", image.size, "white")
    paper.paste(layer, mask=layer)
    return paper
