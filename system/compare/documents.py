"""Documents: their words and their extraction beside `pdftotext`, and a search of 1,000."""

import gzip
import io
import itertools
import re
import subprocess
import time
import unicodedata
from functools import partial
from pathlib import Path

from agentfs_deepagents import Tools, open_backend, open_config
from operations import load, median_ms
from reportlab.pdfgen.canvas import Canvas  # type: ignore[import-untyped]

PACKAGES = """
    bash-doc camlidl-doc debian-policy debian-reference-en debian-reference-ja
    debian-reference-zh-cn debian-reference-zh-tw debmake-doc developers-reference gnuplot-doc
    graphviz-doc groff libtasn1-doc maint-guide maint-guide-zh-cn packaging-tutorial r-doc-pdf
    texlive-lang-chinese valgrind"""
# Two characters of Chinese or Japanese, or three or more of anything else.
WORD = re.compile(r"[\u2e80-\u9fff]{2}|[^\W\u2e80-\u9fff]{3,}")
RARE = "zebra_unreconciled"

Rows = dict[str, dict[str, float]]


def fetch(scratch: Path) -> list[Path]:
    """The PDFs of Debian's packages, but for figures and one of 2,400 pages."""
    subprocess.run(["apt-get", "download", "-qq", *PACKAGES.split()], cwd=scratch, check=True)
    for package in scratch.glob("*.deb"):
        subprocess.run(["dpkg", "-x", package, scratch / "pdfs"], check=True)
    for packed in scratch.rglob("*.pdf.gz"):
        if not packed.is_symlink():
            packed.with_suffix("").write_bytes(gzip.decompress(packed.read_bytes()))
    files = [it for it in scratch.rglob("*.pdf") if not it.is_symlink() and "refman" not in it.name]
    return sorted(it for it in files if it.stat().st_size > 20 << 10)


def configured(scratch: Path, toml: str) -> Path:
    (scratch / "documents.toml").write_text(toml)
    return scratch / "documents.toml"


def extraction(scratch: Path, files: list[Path]) -> tuple[Rows, list[str]]:
    """By producer. A word is found if `grep` would find it. It gives the lines of the text too."""
    backend = open_config(configured(scratch, f"backend = 'disk://{scratch}'\n[documents]"))
    rows: Rows = {}
    lines: list[str] = []
    for file in files:
        start = time.perf_counter()
        theirs = subprocess.run(["pdftotext", file, "-"], capture_output=True).stdout
        middle = time.perf_counter()
        matches = backend.grep("", f"/{file.relative_to(scratch)}").matches or []
        end = time.perf_counter()

        lines += [it["text"] for it in matches]
        text = unicodedata.normalize("NFKC", "\n".join(it["text"] for it in matches))
        words = set(WORD.findall(unicodedata.normalize("NFKC", theirs.decode(errors="replace"))))
        missed = sum(word not in text for word in words - set(WORD.findall(text)))
        info = subprocess.run(["pdfinfo", file], capture_output=True).stdout.decode(errors="ignore")
        producer = re.search(r"dvipdfmx|XeTeX|pdfTeX|Ghostscript|FOP|gropdf|Distiller", info)
        groups = [producer[0] if producer else "others", "all"]
        if len(re.findall("[\u4e00-\u9fff]", theirs.decode(errors="replace"))) > 100:
            groups.append("Chinese or Japanese")
        figures = {"files": 1, "words": len(words), "missed": missed}
        times = {"pdftotext ms": (middle - start) * 1000, "our ms": (end - middle) * 1000}
        for group, (name, value) in itertools.product(groups, {**figures, **times}.items()):
            row = rows.setdefault(group, {})
            row[name] = row.get(name, 0) + value
    return rows, lines


def as_pdf(lines: list[str]) -> bytes:
    file = io.BytesIO()
    canvas = Canvas(file)
    for start in range(0, len(lines), 50):
        for row, line in enumerate(lines[start : start + 50]):
            canvas.drawString(20, 800 - 15 * row, line)
        canvas.showPage()
    canvas.save()
    return file.getvalue()


def searches(scratch: Path, lines: list[str], urls: dict[str, tuple[str, str]]) -> Rows:
    """Each pair of URLs has one place for the documents, and one for their text as plain files."""
    source = itertools.cycle(line[:100] for line in lines if line.isascii())
    pdfs = [
        (f"/d{it % 20}/{it}.pdf", as_pdf([*itertools.islice(source, 400), RARE * (it == 500)]))
        for it in range(1000)
    ]
    rows: Rows = {}
    for name, (url, other) in urls.items():
        cache = f"{url}&namespace=text" if name == "Postgres" else f"sqlite://{scratch}/{name}.db"
        toml = f"backend = '{url}'\ndocuments.cache = '{cache}'"
        backend, plain = open_config(configured(scratch, toml)), open_backend(other)
        load(backend, pdfs)
        start = time.perf_counter()
        while backend.grep(RARE).truncated:
            pass
        rows[name] = {"first": (time.perf_counter() - start) * 1000}
        texts = ((path, backend.grep("", path).matches or []) for path, _ in pdfs)
        load(plain, [(f"{it}.txt", "\n".join(m["text"] for m in ms).encode()) for it, ms in texts])
        for word, pattern in [("rare", RARE), ("common", "package")]:
            for kind, files in [("documents", backend), ("plain", plain)]:
                search = partial(Tools(files).call, "grep", {"pattern": pattern})
                if search().text.count("/d") == 0:
                    raise SystemExit(f"{name} found no {pattern}")
                rows[name][f"{word}, {kind}"] = median_ms(search, 2)
    return rows
