"""Reads a picture from each API's part. Only its runner looks inside it, so a gateway needs no Pillow.

A fault is kept, not raised: whether it refuses the request depends on the turn (inference/pictures.py).
"""

import base64
from typing import Annotated, Any

from msgspec import Meta, Struct

from inference.jobs import Picture
from inference.pictures import MAX_BYTES

_NOT_DATA = (
    "Russet fetches no URL and opens no file. Send the picture's data in base64, "
    "as in `data:image/png;base64,…`."
)
_NOT_DATA_SOURCE = "Russet fetches no URL and opens no file. Send the data, in a source of type `base64`."


class ImageUrl(Struct, omit_defaults=True):
    url: Annotated[str, Meta(description="A `data:` URL in base64. No other is fetched.")] | None = None
    detail: Annotated[str, Meta(description="`low` shrinks the picture and skips tiling.")] | None = None


def from_url(url: str | ImageUrl | None, detail: str | None, at: str) -> Picture:
    """Chat wraps the URL in an object, and Responses does not. Clients mix the two up."""
    if isinstance(url, ImageUrl):
        return from_url(url.url, url.detail or detail, at)
    header, _, encoded = (url or "").partition(",")
    header = header.strip().lower()
    if not (header.startswith("data:") and header.endswith("base64")):
        return Picture(at, fault=_NOT_DATA)
    return from_base64(encoded, at, low_detail=(detail or "").strip().lower() == "low")


def from_source(source: str | dict[str, Any] | None, at: str) -> Picture:
    match source:
        case {"type": "base64", "data": str(encoded)}:
            return from_base64(encoded, at)
        case {"type": "url", "url": str(url)} if url.startswith("data:"):
            return from_url(url, None, at)
    return Picture(at, fault=_NOT_DATA_SOURCE)


def from_base64(encoded: str, at: str, *, low_detail: bool = False) -> Picture:
    """Takes either alphabet, with or without line breaks and padding. The stated media type is ignored."""
    try:
        # Some clients put a whole data URL where only its data belongs.
        data = base64.urlsafe_b64decode(encoded.rpartition(",")[2] + "==")
    except ValueError:
        return Picture(at, fault="Its data is not base64. Encode the whole file.")
    if len(data) > MAX_BYTES:
        limit = MAX_BYTES // 2**20
        return Picture(at, fault=f"It has {len(data):,} bytes, and the limit is {limit} MiB. Scale it down.")
    return Picture(at, data, low_detail)
