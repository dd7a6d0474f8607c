"""A picture as people save it gives the pixels that they see."""

import struct
import zlib

import numpy as np
import pytest
from PIL import Image, ImageFile, ImageOps, PngImagePlugin

from inference.runner.prompts.pictures import images
from tests.support.vision import noise, saved

RED, WHITE = (255, 0, 0), (255, 255, 255)


def decoded(data, low_detail=False):
    image = images.decode(data, low_detail=low_detail)
    assert images.decoded_size(data, low_detail=low_detail) == image.size
    return image


def colour_of(data):
    return pytest.approx(decoded(data).getpixel((4, 4)), abs=3)


@pytest.mark.parametrize(
    ("format", "mode"),
    [
        ("PNG", "RGB"),
        ("PNG", "P"),
        ("PNG", "RGBA"),
        ("JPEG", "RGB"),
        ("JPEG", "CMYK"),
        ("WEBP", "RGB"),
        ("GIF", "P"),
    ],
)
def test_each_format_and_mode_is_read(format, mode):
    assert colour_of(saved(Image.new("RGB", (16, 16), RED).convert(mode), format)) == RED


@pytest.mark.parametrize(
    ("format", "mode", "options"),
    [("PNG", "RGBA", {}), ("PNG", "LA", {}), ("WEBP", "RGBA", {}), ("GIF", "P", {"transparency": 0})],
)
def test_what_is_transparent_is_white(format, mode, options):
    assert colour_of(saved(Image.new(mode, (16, 16), 0), format, **options)) == WHITE


def test_sixteen_bit_grey_is_scaled():
    assert colour_of(saved(Image.fromarray(np.full((8, 8), 128 * 257, np.uint16)))) == (128, 128, 128)


@pytest.mark.parametrize("format", ["PNG", "WEBP"])
def test_a_photograph_is_turned_upright(format):
    for orientation in range(1, 9):
        stored = noise(0)
        stored.getexif()[0x0112] = orientation
        data = saved(stored, format, exif=stored.getexif(), lossless=True)
        assert decoded(data).tobytes() == ImageOps.exif_transpose(stored).tobytes()


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP"])
def test_faulty_metadata_costs_no_picture(format):
    turned = struct.pack("<HHII", 0x0112, 3, 1, 6)
    resolution_as_text = struct.pack("<HHI4s", 0x011A, 2, 3, b"72")
    mistyped = b"II*\0\x08\0\0\0\x02\0" + turned + resolution_as_text + bytes(4)
    for exif, size in [(mistyped, (16, 32)), (b"no tags at all", (32, 16))]:
        assert decoded(saved(Image.new("RGB", (32, 16)), format, exif=b"Exif\0\0" + exif)).size == size


@pytest.mark.parametrize("kind", [1, 2, 7], ids=["byte", "text", "undefined"])
def test_a_jpeg_whose_resolution_is_mistyped_is_still_turned(kind):
    tags = [(0x0112, 3, 1, 6), (0x011A, kind, 1, 72), (0x0128, 3, 1, 2)]
    exif = b"Exif\0\0II*\0\x08\0\0\0\x03\0" + b"".join(struct.pack("<HHII", *x) for x in tags) + bytes(4)
    data = saved(Image.new("RGB", (32, 16), RED), "JPEG", exif=exif)
    assert (images.count_pixels(data), decoded(data).size, colour_of(data)) == (512, (16, 32), RED)


@pytest.mark.parametrize(
    ("marker", "body"),
    [(0xE0, b"JFIF\0"), (0xE2, b"ICC_PROFILE\0"), (0xED, b"Photoshop 3.0\08BIM\x03\xed"), (0xEE, b"Adobe")],
)
def test_a_jpeg_with_a_segment_cut_short_keeps_its_colours(marker, body):
    data = saved(Image.new("RGB", (16, 16), RED).convert("CMYK"), "JPEG")
    assert colour_of(data[:2] + struct.pack(">BBH", 0xFF, marker, len(body) + 2) + body + data[2:]) == RED


@pytest.mark.parametrize("at", [33, -12], ids=["before the pixels", "after them"])
@pytest.mark.parametrize(
    ("chunk", "checksum"), [(b"tEXta\0b", 1), (b"pHYs\0", None), (b"sRGB", None), (b"zTXta\0\1x", None)]
)
def test_a_png_with_a_faulty_chunk_keeps_its_transparency(chunk, checksum, at):
    data = saved(Image.new("P", (16, 16), 0), transparency=0)
    faulty = (len(chunk) - 4).to_bytes(4) + chunk + (checksum or zlib.crc32(chunk)).to_bytes(4)
    assert colour_of(data[:at] + faulty + data[at:]) == WHITE


def test_an_editors_long_history_costs_no_picture():
    text = PngImagePlugin.PngInfo()
    text.add_itxt("XML:com.adobe.xmp", " " * 1_400_000, zip=True)
    data = saved(Image.new("RGB", (16, 16), RED), pnginfo=text, icc_profile=bytes(2_000_000))
    assert colour_of(data) == RED


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP"])
def test_each_orientation_gives_its_size(format):
    sizes = []
    for orientation in range(1, 9):
        exif = Image.Exif()
        exif[0x0112] = orientation
        sizes.append(decoded(saved(Image.new("RGB", (1030, 70)), format, exif=exif), low_detail=True).size)
    assert sizes == [(512, 34)] * 4 + [(34, 512)] * 4


def test_an_animation_gives_its_first_frame():
    first, second = (Image.new("RGB", (16, 16), colour) for colour in (RED, WHITE))
    assert colour_of(saved(first, "GIF", save_all=True, append_images=[second])) == RED


def test_a_large_picture_is_scaled_down():
    data = saved(Image.new("1", (5120, 1280)))
    assert (decoded(data).size, decoded(data, low_detail=True).size) == ((4096, 1024), (512, 128))


@pytest.mark.parametrize(
    ("data", "said"),
    [
        (b"", "no PNG"),
        (saved(noise(0), "BMP"), "no PNG"),
        (saved(noise(0))[:500], "cut short"),
        (saved(noise(0), "JPEG")[:-200], "cut short"),
    ],
    ids=["empty", "another format", "cut", "cut JPEG"],
)
def test_a_broken_picture_says_how(data, said):
    for read in (images.decode, images.decoded_size):
        with pytest.raises(images.BadPicture, match=said):
            read(data, low_detail=False)


@pytest.mark.parametrize("side", [8000, 20_000])
def test_too_many_pixels_are_refused_before_any_is_decoded(side, monkeypatch):
    gif = saved(Image.new("P", (8, 8)), "GIF")
    monkeypatch.delattr(ImageFile.ImageFile, "load")
    with pytest.raises(images.BadPicture, match="limit is 52,000,000"):
        decoded(gif[:6] + 2 * side.to_bytes(2, "little") + gif[10:])
