"""A script that starts bubblewrap, and adds many mounts to its sandbox before the command may begin.

bubblewrap reads the whole mount table for each mount, so a thousand take it seconds. This takes linear time. It imports
nothing of ours. Its arguments are a descriptor that holds kinds and paths, the number of bubblewrap's words, those
words, and the command.
"""

import ctypes
import errno
import fcntl
import os
import re
import signal
import socket
import struct
import sys

assert sys.platform == "linux"

_MS_RDONLY, _MS_BIND, _MS_REC = 1, 0x1000, 0x4000
_MOUNT_SETATTR, _AT_FDCWD, _AT_RECURSIVE = 442, -100, 0x8000  # the call's number is the same on every processor
_ATTRIBUTES = {b"read_only": 1, b"empty_file": 1, b"hidden_file": 1 | 4}  # 1 is read-only, and 4 forbids devices
_NS_GET_USERNS = 0xB701
# In the sandbox, with a socket to us for its stderr. The command runs only once we say that all mounts are made.
_WAIT = 'echo >&2 && read -r _ <&2 && exec "$@" 2>&1'


def _main(descriptor: str, count: str, *argv: str) -> None:
    with open(int(descriptor), "rb") as file:
        words = file.read().split(b"\0")
    (ours, theirs), (info, info_for_bwrap) = socket.socketpair(), os.pipe()
    if os.fork() == 0:
        theirs.close()
        os.close(info_for_bwrap)
        if (said := ours.recv(4096)) != b"\n":
            sys.exit(said.decode(errors="replace"))  # bubblewrap's own complaint
        _enter(os.read(info, 4096))
        _mount_all(words)
        ours.send(b"\n")
        os._exit(0)
    os.dup2(theirs.fileno(), 2)
    os.set_inheritable(info_for_bwrap, True)
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    (bwrap, *options), command = argv[: int(count)], argv[int(count) :]
    os.execv(bwrap, [bwrap, "--info-fd", str(info_for_bwrap), *options, "/bin/sh", "-c", _WAIT, "sh", *command])


def _enter(info: bytes) -> None:
    """Join the sandbox's mount namespace, with the rights of the user namespace that owns it."""
    (pid,) = re.findall(rb'"child-pid": (\d+)', info)
    mounts = os.open(b"/proc/%s/ns/mnt" % pid, os.O_RDONLY)
    os.setns(fcntl.ioctl(mounts, _NS_GET_USERNS), os.CLONE_NEWUSER)
    os.setns(mounts, os.CLONE_NEWNS)


def _mount_all(words: list[bytes]) -> None:
    libc = ctypes.CDLL(None, use_errno=True)
    for kind, path in zip(words[::2], words[1::2], strict=True):
        if _mount(libc, kind, path) and ctypes.get_errno() != errno.ENOENT:
            sys.exit(f"The sandbox cannot cover {os.fsdecode(path)}: {os.strerror(ctypes.get_errno())}")


def _mount(libc: ctypes.CDLL, kind: bytes, path: bytes) -> bool:
    """Make one mount, and return whether that failed."""
    if kind == b"hidden_folder":
        return bool(libc.mount(b"tmpfs", path, b"tmpfs", ctypes.c_ulong(_MS_RDONLY), None))
    source = b"/dev/null" if kind.endswith(b"_file") else path
    if libc.mount(source, path, None, ctypes.c_ulong(_MS_BIND | _MS_REC), None):
        return True
    attributes = struct.pack("=4Q", _ATTRIBUTES.get(kind, 0), 0, 0, 0)
    arguments = _MOUNT_SETATTR, _AT_FDCWD, path, _AT_RECURSIVE, attributes, len(attributes)
    return bool(libc.syscall(*(ctypes.c_long(each) if isinstance(each, int) else each for each in arguments)))


if __name__ == "__main__":
    _main(*sys.argv[1:])
