"""The same random calls on our disk backend and on Deep Agents' own.

What is not compared is what `docs/python.md` lists as different.
"""

import random

import pytest
from agentfs_deepagents import open_backend
from deepagents.backends import FilesystemBackend

NAMES = ["a", "b.py", "test_c.py", "说明.md"]
WORDS = ["alpha", "beta ", "a.c", "(x)", "é中", "\n", "\n"]
GLOBS = ["*.py", "**/*.py", "a/*", "/*.md", "**/test_*.py", "*.{py,md}", "?/**/[ab]*"]


def entries(infos):
    return sorted((it["path"], it["is_dir"], it["size"]) for it in infos or [])


def observe(backend, method, args):
    result = getattr(backend, method)(*args)
    if method == "glob":
        return entries(result.matches)
    if method == "grep":
        return sorted((it["path"], it["line"], it["text"]) for it in result.matches or [])
    if result.error:
        return "error"
    if method == "ls":
        return entries(result.entries)
    if method == "read":
        window = (result.start_line, result.end_line, result.total_lines, result.next_offset)
        return result.file_data["content"], window
    return result


@pytest.mark.parametrize("seed", range(8))
def test_plain_trees_give_the_same_results(tmp_path, seed):
    rng = random.Random(seed)
    for name in ["ours", "theirs"]:
        (tmp_path / name).mkdir()
    ours = open_backend(f"disk://{tmp_path}/ours?sync=false")
    theirs = FilesystemBackend(tmp_path / "theirs", virtual_mode=True)
    answers = []
    for _ in range(300):
        path = "/" + "/".join(rng.choices(NAMES, k=rng.randint(1, 3)))
        directory = rng.choice(["/", path.rpartition("/")[0] or "/"])
        text = "top " + "".join(rng.choices(WORDS, k=rng.randint(0, 12)))
        word = rng.choice(WORDS[:5])
        method, *args = rng.choice(
            [("write", path, text)] * 3
            + [
                ("read", path, rng.randint(0, 2), rng.randint(1, 3)),
                ("edit", path, word, rng.choice(WORDS), rng.random() < 0.5),
                ("delete", path),
                ("ls", directory),
                ("glob", rng.choice(GLOBS), directory),
                ("grep", word, directory, rng.choice([None, *GLOBS[:2]])),
            ]
        )
        answers.append(observe(ours, method, args))
        if not (method == "grep" and ours.ls(directory).error):
            assert answers[-1] == observe(theirs, method, args), (method, args)
    assert sum(answer not in ("error", []) for answer in answers) > 60
