"""What a local model and its worker tell each other, one JSON line at a time."""

from msgspec import Struct


class WorkerConfig(Struct):
    source: str  # a file, or `repository[:quant]`
    context_window: int
    key: str


class Downloading(Struct, tag=True):
    file: str
    done: int
    total: int


class Loading(Struct, tag=True):
    file: str


class Serving(Struct, tag=True):
    url: str


class Failed(Struct, tag=True):
    problem: str


Report = Downloading | Loading | Serving | Failed
