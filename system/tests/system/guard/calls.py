"""Makes each kind of call, rightly and wrongly, and prints what it gives."""

import ctypes
import errno
import os
import tempfile
from pathlib import Path

PR_SET_DUMPABLE = 4
NEW = os.O_CREAT | os.O_WRONLY


def show(call, *arguments, **options):
    try:
        call(*arguments, **options)
        print(call.__name__, arguments, "ok")
    except OSError as error:
        print(call.__name__, arguments, errno.errorcode[error.errno])


def opened(path, flags, mode=0o666, **options):
    os.close(os.open(path, flags, mode, **options))


os.umask(0o002)
os.makedirs("d/e")
os.mkdir("empty")
Path("f").write_text("text\n")
Path("kept").write_text("text\n")
os.symlink("d/e", "down")
os.symlink("made", "dangling")
os.symlink("loop", "loop")
for path in ["f", "f/", "f/x", "d", "d/.", "new/", "none/x", "dangling", "loop", "down/../g", ""]:
    for flags in [os.O_WRONLY, NEW | os.O_EXCL, NEW | os.O_NOFOLLOW, NEW, os.O_CREAT]:
        show(opened, path, flags)
    show(os.truncate, path, 2)
    show(os.chmod, path, 0o750)
    show(os.utime, path, (1, 2))
    print(os.access(path, os.W_OK))
for path in ["f", "dangling", "d/", "slash/", "down/x", "none/x", "f/x", "n" * 256]:
    show(os.mkdir, path)
    show(os.symlink, "f", path + "l")
    show(os.link, "f", path + "h")
for old, new in [
    ("none", "x"),
    ("f", "d"),
    ("d", "f"),
    ("d", "d/e/in"),
    ("d/e", "d"),
    ("empty", "d"),
    ("f", "fh"),
    ("f", "x/"),
    ("d/.", "x"),
    ("slash", "empty"),
    ("down", "up"),
    ("made", "none/x"),
]:
    show(os.rename, old, new)
for path in ["d", "f/", "up/", "empty/.", "none", "up", "empty"]:
    show(os.unlink, path)
    show(os.rmdir, path)

inner = os.open("d", os.O_RDONLY)
opened("e/../by-handle", NEW, 0o444, dir_fd=inner)
show(opened, "d/by-handle", os.O_WRONLY)
with open("kept", "a") as file:
    os.rename("kept", "d/kept")
    os.fchmod(file.fileno(), 0o600)
    os.utime(file.fileno(), (3, 4))
    print(os.stat("d/kept").st_mtime)
    file.write("more\n")
    opened(f"/proc/self/fd/{file.fileno()}", os.O_WRONLY | os.O_TRUNC)
    os.unlink("d/kept")
    os.fchmod(file.fileno(), 0o644)
with tempfile.TemporaryFile(dir=".") as unnamed:
    unnamed.write(b"gone")
ctypes.CDLL(None).prctl(PR_SET_DUMPABLE, 0)
opened("undumped", NEW, dir_fd=inner)
os.fchmod(inner, 0o700)
os.mkdir("doomed")
os.symlink("d", "doomed (deleted)")
os.chdir("doomed")
os.rmdir("../doomed")
show(opened, "x", NEW)
