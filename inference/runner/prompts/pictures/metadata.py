"""Takes the metadata out of a JPEG or a PNG.

Pillow refuses a whole picture for one tag of the wrong type, or one long comment, where a browser shows it.
"""

from contextlib import suppress

from PIL import ExifTags, Image

PNG_START = b"\x89PNG\r\n\x1a\n"
PNG_KEPT = (b"IHDR", b"PLTE", b"tRNS", b"IDAT", b"IEND", b"eXIf")
JPEG_START = b"\xff\xd8"
APP0, APP1, APP14, START_OF_SCAN = 0xE0, 0xE1, 0xEE, 0xDA


def without_metadata(data: bytes) -> bytes:
    """It keeps the orientation, and whatever is needed to tell the colours."""
    if data.startswith(PNG_START):
        return _bare_png(data)
    return _bare_jpeg(data) if data.startswith(JPEG_START) else data


def _bare_png(data: bytes) -> bytes:
    bare, at = bytearray(PNG_START), len(PNG_START)
    while (kind := data[at + 4 : at + 8]).isalpha():
        end = at + 12 + int.from_bytes(data[at : at + 4])
        if kind in PNG_KEPT:
            bare += data[at:end]
        at = end
    return bytes(bare)


def _bare_jpeg(data: bytes) -> bytes:
    bare, at, exif = bytearray(), len(JPEG_START), b""
    while at + 4 < len(data) and data[at] == 0xFF and (marker := data[at + 1]) not in (START_OF_SCAN, 0xFF):
        end = at + 2 + int.from_bytes(data[at + 2 : at + 4])
        body = data[at + 4 : end]
        if marker == APP1 and body.startswith(b"Exif"):
            exif = exif or body
        # A whole JFIF or Adobe segment says how the colours are encoded.
        elif marker < APP0 or (marker in (APP0, APP14) and len(body) >= 12):
            bare += data[at:end]
        at = end
    return JPEG_START + _orientation_segment(exif) + bare + data[at:]


def _orientation_segment(exif: bytes) -> bytes:
    with suppress(Exception):  # Pillow has an error for each way in which tags can be wrong.
        stored, clean = Image.Exif(), Image.Exif()
        stored.load(exif)
        clean[ExifTags.Base.Orientation] = int(stored[ExifTags.Base.Orientation])
        body = clean.tobytes()
        return bytes([0xFF, APP1]) + (len(body) + 2).to_bytes(2) + body
    return b""
