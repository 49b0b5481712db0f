"""Server-sent events, parsed without I/O. Only `data` is kept: every model API repeats the event's name in it."""

from acp_runtime.models.errors import Fault

MAX_EVENT_BYTES = 64 << 20


class EventParser:
    def __init__(self) -> None:
        self._unended = bytearray()  # the start of a line
        self._data: list[str] = []  # the lines of an event that is not yet whole
        self._data_size = 0
        self._skippable = "\ufeff"  # may open the next line: a BOM at first, later the LF of a split CRLF

    def feed(self, chunk: bytes) -> list[str]:
        """Return the data of each event that `chunk` completes."""
        end = max(chunk.rfind(b"\n"), chunk.rfind(b"\r")) + 1
        events = []
        if end:
            self._unended += chunk[:end]
            text = self._unended.decode(errors="replace")
            self._unended.clear()
            events = self._read_lines(text)
        self._unended += chunk[end:]
        if len(self._unended) + self._data_size > MAX_EVENT_BYTES:
            raise Fault(f"an event is longer than {MAX_EVENT_BYTES >> 20} MiB", retries=0)
        return events

    def _read_lines(self, text: str) -> list[str]:
        text = text.removeprefix(self._skippable)
        self._skippable = "\n" if text.endswith("\r") else ""
        if "\r" in text:
            text = text.replace("\r\n", "\n").replace("\r", "\n")
        events = []
        data, size = self._data, self._data_size
        for line in text.split("\n")[:-1]:
            if line.startswith("data:") or line == "data":
                data.append(line[6:] if line.startswith("data: ") else line[5:])  # one copy, since it may be long
                size += len(line)
            elif data and not line:
                events.append("\n".join(data))
                data, size = [], 0
        self._data, self._data_size = data, size
        return events
