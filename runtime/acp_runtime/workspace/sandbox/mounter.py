"""A script that makes many mounts in a namespace of its own, and then becomes bubblewrap, which inherits them.

bubblewrap reads the whole mount table for each mount, so a thousand take it seconds. This takes linear time. It imports
nothing of ours. Its arguments are a descriptor that holds kinds and paths, and the program to run.
"""

import ctypes
import errno
import os
import signal
import struct
import sys

assert sys.platform == "linux"

_SOURCES = {b"hidden_file": b"/dev/null", b"empty_file": b"/dev/shm/empty"}
_MS_RDONLY, _MS_BIND, _MS_REC = 1, 0x1000, 0x4000
_MOUNT_SETATTR, _AT_FDCWD, _AT_RECURSIVE = 442, -100, 0x8000  # the call's number is the same on every processor
_READ_ONLY = struct.pack("=4Q", 1, 0, 0, 0)  # struct mount_attr


def _main(descriptor: str, *argv: str) -> None:
    with open(int(descriptor), "rb") as file:
        words = file.read().split(b"\0")
    maps = {"setgroups": "deny", "uid_map": "{0} {0} 1".format(os.getuid()), "gid_map": "{0} {0} 1".format(os.getgid())}
    os.unshare(os.CLONE_NEWUSER | os.CLONE_NEWNS)
    for name, text in maps.items():
        with open(f"/proc/self/{name}", "w") as setting:
            setting.write(text)
    libc = ctypes.CDLL(None, use_errno=True)
    if b"empty_file" in words[::2]:  # bubblewrap would not let a device be opened, and replaces all of /dev
        libc.mount(b"tmpfs", b"/dev/shm", b"tmpfs", ctypes.c_ulong(0), None)
        os.close(os.open(_SOURCES[b"empty_file"], os.O_CREAT, 0o444))
    for kind, path in zip(words[::2], words[1::2], strict=True):
        if _mount(libc, kind, path) and ctypes.get_errno() != errno.ENOENT:
            sys.exit(f"The sandbox cannot cover {os.fsdecode(path)}: {os.strerror(ctypes.get_errno())}")
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    os.execv(argv[0], argv)


def _mount(libc: ctypes.CDLL, kind: bytes, path: bytes) -> bool:
    """Make one mount, and return whether that failed."""
    if kind == b"hidden_folder":
        return bool(libc.mount(b"tmpfs", path, b"tmpfs", ctypes.c_ulong(_MS_RDONLY), None))
    source = _SOURCES.get(kind, path)
    if libc.mount(source, path, None, ctypes.c_ulong(_MS_BIND | _MS_REC), None):
        return True
    arguments = _MOUNT_SETATTR, _AT_FDCWD, path, _AT_RECURSIVE, _READ_ONLY, len(_READ_ONLY)
    words = (ctypes.c_long(each) if isinstance(each, int) else each for each in arguments)
    return kind == b"read_only" and bool(libc.syscall(*words))


if __name__ == "__main__":
    _main(*sys.argv[1:])
