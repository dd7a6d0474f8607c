"""Small PDFs, written out here so that no binary is kept."""

import io

from PIL import Image

FONT = "<< /Font << /F << /Type /Font /Subtype /Type1 /BaseFont /Helvetica >> >> >>"
CHART = " ".join(f"{50 + 20 * bar} 100 10 {10 * bar + 5} re f" for bar in range(15))
SCAN = "q 612 0 0 792 0 0 cm BI /W 2 /H 1 /BPC 8 /CS /G /F /AHx ID 20e0> EI Q"
# Without the password that made these digests, which nobody knows, the file does not open.
LOCK = f"/Encrypt << /Filter /Standard /V 1 /R 2 /P -4 /O <{'ab' * 32}> /U <{'cd' * 32}> >> /ID [<01> <01>]"


def text(*lines):
    return "BT /F 10 Tf 12 TL 50 750 Td " + " ".join(f"({line}) '" for line in lines) + " ET"


def stream(content, entries=""):
    return f"<< /Length {len(content)} {entries} >>\nstream\n{content}\nendstream"


def pdf(*pages, trailer="", typed=None):
    """Each page is its drawing commands. `typed` is put on the pages as an annotation."""
    kids = " ".join(f"{4 + 2 * number} 0 R" for number in range(len(pages)))
    objects = [
        "<< /Type /Catalog /Pages 2 0 R >>",
        f"<< /Type /Pages /Kids [{kids}] /Count {len(pages)} >>",
        stream(text(typed), f"/Subtype /Form /BBox [0 0 612 792] /Resources {FONT}"),
    ]
    notes = "/Annots [<< /Subtype /FreeText /F 4 /Rect [0 0 612 792] /AP << /N 3 0 R >> >>]" if typed else ""
    for page in pages:
        box = f"/MediaBox [0 0 612 792] /Resources {FONT} {notes}"
        objects += [f"<< /Type /Page /Parent 2 0 R {box} /Contents {len(objects) + 2} 0 R >>", stream(page)]
    written, table = "%PDF-1.4\n", f"xref\n0 {len(objects) + 1}\n0000000000 65535 f \n"
    for number, each in enumerate(objects, 1):
        table += f"{len(written):010} 00000 n \n"
        written += f"{number} 0 obj\n{each}\nendobj\n"
    end = f"trailer\n<< /Size {len(objects) + 1} /Root 1 0 R {trailer} >>\nstartxref\n{len(written)}\n%%EOF\n"
    return (written + table + end).encode("latin-1")


def png():
    Image.new("RGB", (64, 64), "red").save(file := io.BytesIO(), "PNG")
    return file.getvalue()
