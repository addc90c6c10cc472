"""Real source files: Python's library, the installed packages, and the crates that we depend on."""

import json
import random
import re
import subprocess
import sysconfig
from pathlib import Path

Files = list[tuple[str, bytes]]

MIN_FILES = 10_000
MIN_BYTES = 85_000_000
MAX_FILE_BYTES = 64_000
# Files in which deepagents would count lines differently, so that answers could not be compared.
ODD_LINES = re.compile("[\0\r\v\f\x1c-\x1e\x85\u2028\u2029\ufeff]")

RARE = "quokka_reconcile_v7"
CHINESE = "重排"


def build() -> Files:
    """A seeded sample, and a few files that the operations name."""
    cargo = ["cargo", "metadata", "--locked", "--format-version=1"]
    packages = json.loads(subprocess.check_output(cargo))["packages"]
    roots = [(Path(it["manifest_path"]).parent, "rs") for it in packages if it["source"]]
    roots += [(Path(sysconfig.get_path(name)), "py") for name in ["stdlib", "purelib"]]
    sources = sorted(
        (f"/{root.name}/{file.relative_to(root)}", file)
        for root, suffix in roots
        for file in root.rglob(f"*.{suffix}")
        if "site-packages" not in file.relative_to(root).parts
    )
    random.Random(1).shuffle(sources)

    files: Files = []
    size = 0
    for path, file in sources:
        content = file.read_bytes()
        text = content.decode(errors="replace")
        if len(content) > MAX_FILE_BYTES or "/." in path or "\ufffd" in text:
            continue
        if not ODD_LINES.search(text):
            files.append((path, content))
            size += len(content)
        if len(files) >= MIN_FILES and size >= MIN_BYTES:
            break
    else:
        raise SystemExit(f"found only {len(files)} files, of {size} bytes")

    for n in [100, 5000, 9000]:
        files[n] = (files[n][0], files[n][1] + f"\n# {RARE} {CHINESE}\n".encode())
    lines = b"".join(content for _, content in files[200:400]).splitlines(keepends=True)
    files += [(f"/named/twenty/{n}.txt", b"entry\n") for n in range(20)]
    files += [("/named/long.txt", _first(lines, 170_000))]
    files += [("/named/edit.txt", b"counter = even\n" + _first(lines, 4000))]
    return sorted(files)


def _first(lines: list[bytes], size: int) -> bytes:
    return b"".join(lines)[:size].rpartition(b"\n")[0] + b"\n"
