"""Writes small files that would unpack, or repeat, to gigabytes."""

import struct
import zipfile
import zlib

RELATIONS = '<r><r Id="1" Type="x/officeDocument" Target="word/document.xml"/></r>'
MANIFEST = '<m><f full-path="/" media-type="spreadsheet"/></m>'


def package(name, parts):
    with zipfile.ZipFile(name, "w", zipfile.ZIP_DEFLATED) as file:
        for part, text in parts.items():
            file.writestr(part, text)


def word(name, said_size):
    package(name, {"_rels/.rels": RELATIONS, "word/document.xml": "<p>" + "a" * 5_000_000 + "</p>"})
    with open(name, "r+b") as file:
        file.seek(file.read().rindex(b"PK\1\2") + 24)
        file.write(struct.pack("<I", said_size))


def four_gigabytes():
    packer = zlib.compressobj()
    first, again = (packer.compress(bytes(1 << 20)) + packer.flush(zlib.Z_FULL_FLUSH) for _ in "12")
    return first + again * 4000


def pdf(name, kind):
    stream = four_gigabytes()
    with open(name, "wb") as file:
        file.write(
            b"%%PDF-1.5\n1 0 obj<</Type/Catalog/Pages 2 0 R>>endobj\n"
            b"2 0 obj<</Type/Pages/Kids[3 0 R]/Count 1>>endobj\n"
            b"3 0 obj<</Type/Page/Parent 2 0 R/Contents 4 0 R>>endobj\n"
            b"4 0 obj<<%s/Filter/FlateDecode/Length %d>>stream\n%s\nendstream endobj\n"
            b"trailer<</Root 1 0 R>>\n%%%%EOF" % (kind, len(stream), stream)
        )


def chunk(data):
    return struct.pack(">I", len(data) - 4) + data + struct.pack(">I", zlib.crc32(data))


word("large.docx", 3 << 30)
word("lying.docx", 100)
pdf("page.pdf", b"/Subtype/Image")
pdf("table.pdf", b"/Type/ObjStm/N 1/First 4")
cell = f'<table-cell number-columns-repeated="16384"><p>{"a" * 900}</p></table-cell>'
rows = f'<table><table-row number-rows-repeated="1000000">{cell}</table-row></table>'
package("rows.ods", {"META-INF/manifest.xml": MANIFEST, "content.xml": rows})
with open("huge.png", "wb") as png:
    header = chunk(b"IHDR" + struct.pack(">IIBBBBB", 36_000, 36_000, 8, 2, 0, 0, 0))
    png.write(b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT" + four_gigabytes()) + chunk(b"IEND"))
