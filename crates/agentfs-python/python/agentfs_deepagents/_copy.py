from collections.abc import Iterator
from dataclasses import dataclass, field

from deepagents.backends.protocol import BackendProtocol

BATCH_FILES = 64


@dataclass
class CopyReport:
    """What `copy_backend` did."""

    copied: list[str] = field(default_factory=list)
    """The files whose bytes were read back from the target, and found equal."""

    failed: dict[str, str] = field(default_factory=dict)
    """Why each other path was not copied."""


def copy_backend(
    source: BackendProtocol, target: BackendProtocol, path: str = "/", *, overwrite: bool = False
) -> CopyReport:
    """Copy every file beneath `path`, dot files included, and verify each.

    The source is not changed, and running it again is safe. A file that the target already has with
    other content is reported as failed, unless `overwrite` is set.
    """
    report = CopyReport()
    paths = sorted(_walk(source, path, report))
    for start in range(0, len(paths), BATCH_FILES):
        batch = paths[start : start + BATCH_FILES]
        files = {}
        for name, ours, theirs in zip(
            batch, source.download_files(batch), target.download_files(batch), strict=True
        ):
            if ours.content is None:
                report.failed[name] = f"reading: {ours.error}"
            elif theirs.content == ours.content:
                report.copied.append(name)
            elif overwrite or theirs.error == "file_not_found":
                files[name] = ours.content
            else:
                report.failed[name] = theirs.error or "the target has other content there"

        written = target.upload_files(list(files.items()))
        for name, write, check in zip(files, written, target.download_files([*files]), strict=True):
            if write.error is None and check.content == files[name]:
                report.copied.append(name)
            else:
                report.failed[name] = f"writing: {write.error or 'it reads back changed'}"
    report.copied.sort()
    return report


def _walk(source: BackendProtocol, top: str, report: CopyReport) -> Iterator[str]:
    """It uses `ls`, since no glob finds every dot file."""
    pending, seen = [top], {top}
    while pending:
        directory = pending.pop()
        listing = source.ls(directory)
        if listing.error is not None:
            report.failed[directory] = f"listing: {listing.error}"
        for entry in listing.entries or []:
            if entry["path"] not in seen:
                seen.add(entry["path"])
                if entry.get("is_dir"):
                    pending.append(entry["path"])
                else:
                    yield entry["path"]
