"""What all the sessions of one editor have seen of its files, and when their commands may have written to them."""

import math
import os
import time
from collections import deque

from msgspec import Struct

_MAX_COMMANDS = 1000
_CLOCK_TICK_S = 0.01  # the clock that stamps files lags by up to this


class Sighting(Struct, frozen=True):
    """Hashes of a file's two texts."""

    disk: int
    buffer: int


class Running(Struct):
    background: bool
    started: float
    ended: float = math.inf

    def end(self) -> None:
        self.ended = min(self.ended, time.time())


class Witness:
    def __init__(self) -> None:
        self.seen: dict[str, Sighting] = {}
        self._commands: deque[Running] = deque(maxlen=_MAX_COMMANDS)

    def command_starts(self, *, background: bool) -> Running:
        self._commands.append(Running(background, time.time() - _CLOCK_TICK_S))
        return self._commands[-1]

    def running_when_changed(self, path: str) -> list[Running]:
        changed = os.stat(path).st_ctime
        return [each for each in self._commands if each.started <= changed <= each.ended]
