"""When Python looks for garbage. `__main__` turns that off, since importing makes many objects and none."""

import gc


def resume_collection() -> None:
    gc.freeze()  # no collection need look at what was imported, not even the last one at exit
    gc.set_threshold(20_000)  # a turn makes thousands of short-lived objects, and hardly a cycle
    gc.enable()
