"""Reads a PDF with PDFium, in a child of the sandbox. It runs no script, and follows no link."""

import io
from contextlib import closing
from typing import NamedTuple

import pypdfium2 as pdfium
from pypdfium2 import raw

from inference.documents import MAX_CHARACTERS, MAX_PAGES, MAX_SCANNED_PAGES, BadDocument

LONG_SIDE = 1400  # Pixels. Print of 9 points on A4 stays legible.
JPEG_QUALITY = 85
# A page that is one picture, with no more text than a scanner's stamp, is a scan.
SCAN_COVER, STAMP_CHARACTERS = 0.8, 64
# A page has a figure if pictures cover more of it than a logo would, or it has this many drawn shapes.
FIGURE_COVER, FIGURE_SHAPES = 0.05, 12
# What PDFium puts where a word was broken at a line's end.
_HYPHENS = dict.fromkeys((0x02, 0xFFFE), "-\n")

# Agents match the opening words of these three, and then take the file out of their history.
_ENCRYPTED = "The PDF specified is password protected (encrypted). Save a copy without the password."
_DAMAGED = "The PDF specified was not valid: it is damaged, cut short or no PDF. Send the whole file."
_TOO_LONG = "A maximum of {} PDF pages may be {}, and it has {}. Send it in parts."


class Page(NamedTuple):
    text: str
    is_scan: bool  # It shows something, and has no text to say what.
    has_figure: bool
    picture: bytes = b""  # A JPEG file.


def read_pdf(data: bytes, figures: int | None) -> list[Page]:
    """Draws every scan, and the first so many pages that have `figures`. With None it draws nothing."""
    try:
        with closing(pdfium.PdfDocument(data)) as pdf:
            if len(pdf) > MAX_PAGES:
                raise BadDocument(_TOO_LONG.format(MAX_PAGES, "sent in one file", len(pdf)))
            pages, characters = [], 0
            for number in range(len(pdf)):
                pages.append(_read_page(pdf, number))
                if (characters := characters + len(pages[-1].text)) > MAX_CHARACTERS:
                    raise BadDocument(f"It has over {MAX_CHARACTERS:,} characters of text. Send it in parts.")
            return pages if figures is None else _with_pictures(pdf, pages, figures)
    except pdfium.PdfiumError as error:
        is_locked = error.err_code in (raw.FPDF_ERR_PASSWORD, raw.FPDF_ERR_SECURITY)
        raise BadDocument(_ENCRYPTED if is_locked else _DAMAGED) from None


def _read_page(pdf: pdfium.PdfDocument, number: int) -> Page:
    with closing(pdf[number]) as page:
        # What was typed into a form, or onto a page, is in annotations until they are merged with the page.
        if raw.FPDFPage_GetAnnotCount(page):
            raw.FPDFPage_Flatten(page, raw.FLAT_NORMALDISPLAY)
    with closing(pdf[number]) as page, closing(page.get_textpage()) as characters:
        found = characters.get_text_range().replace("\r\n", "\n").translate(_HYPHENS).strip()
        text = found if _is_legible(found) else ""
        cover, shapes = _drawn_on(page)
    if not text:
        return Page("", bool(found or cover or shapes), False)
    is_scan = cover > SCAN_COVER and len(text) < STAMP_CHARACTERS
    return Page(text, is_scan, not is_scan and (cover > FIGURE_COVER or shapes >= FIGURE_SHAPES))


def _is_legible(text: str) -> bool:
    """A font that does not say which letters its shapes are gives control codes and private characters."""
    letters = "".join(text.split())
    return letters.isprintable() or 4 * sum(map(str.isprintable, letters)) > 3 * len(letters)


def _drawn_on(page: pdfium.PdfPage) -> tuple[float, int]:
    """The share of the page that pictures cover, and the number of shapes."""
    area, shapes = 0.0, 0
    for each in page.get_objects((raw.FPDF_PAGEOBJ_IMAGE, raw.FPDF_PAGEOBJ_PATH, raw.FPDF_PAGEOBJ_SHADING)):
        if each.type != raw.FPDF_PAGEOBJ_IMAGE:
            shapes += 1
            continue
        scale = 1.0
        while each is not None:  # Its size is its own matrix's, scaled by those of the groups around it.
            matrix = each.get_matrix()
            scale, each = scale * abs(matrix.a * matrix.d - matrix.b * matrix.c), each.container
        area += scale
    return area / max(page.get_width() * page.get_height(), 1), shapes


def _with_pictures(pdf: pdfium.PdfDocument, pages: list[Page], figures: int) -> list[Page]:
    scans = [number for number, page in enumerate(pages) if page.is_scan]
    if len(scans) > MAX_SCANNED_PAGES and not any(page.text and not page.is_scan for page in pages):
        raise BadDocument(_TOO_LONG.format(MAX_SCANNED_PAGES, "scans", len(scans)))
    illustrated = [number for number, page in enumerate(pages) if page.has_figure]
    for number in scans[:MAX_SCANNED_PAGES] + illustrated[:figures]:
        with closing(pdf[number]) as page:
            bitmap = page.render(scale=LONG_SIDE / max(*page.get_size(), 1))
            bitmap.to_pil().convert("RGB").save(file := io.BytesIO(), "JPEG", quality=JPEG_QUALITY)
        pages[number] = pages[number]._replace(picture=file.getvalue())
    return pages
