"""Garbage collector tuning. `__main__` turns collection off, since importing makes many objects and no garbage."""

import gc


def resume_collection() -> None:
    gc.freeze()  # later collections, even the one at exit, skip what was imported
    gc.set_threshold(20_000)  # a turn makes thousands of short-lived objects, and hardly a cycle
    gc.enable()
