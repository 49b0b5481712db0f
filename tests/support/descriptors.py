"""The descriptors of the tests' own process."""

import contextlib
import os


def open_descriptors():
    """Each with its file, so that a leak shows even if something that an earlier test left is closed meanwhile."""
    found = set()
    for number in map(int, os.listdir("/dev/fd")):
        with contextlib.suppress(OSError):  # that of the listing itself, or one that has just been closed
            found.add((number, os.fstat(number).st_ino))
    return found


def read_screen(ours, theirs):
    """Close a pseudo-terminal, and return all that was written to it. One read may get only the start."""
    os.close(theirs)
    screen = b""
    with contextlib.suppress(OSError):  # which is how Linux tells of the end
        while data := os.read(ours, 65536):
            screen += data
    os.close(ours)
    return screen
