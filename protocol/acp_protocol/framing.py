"""One message per line. Only byte 0x0A ends a line; a carriage return before it is JSON white space."""

MAX_LINE_BYTES = 64 * 1024 * 1024


class LineSplitter:
    """Splits a stream into lines, in linear time. An overlong line is dropped, and comes out as one `None`."""

    def __init__(self, limit: int = MAX_LINE_BYTES) -> None:
        self._limit = limit
        self._pieces: list[bytes] = []
        self._length = 0

    def feed(self, data: bytes) -> list[bytes | None]:
        lines: list[bytes | None] = []
        for index, piece in enumerate(data.split(b"\n")):
            if index:
                if self._pieces:
                    lines.append(b"".join(self._pieces))
                self._pieces, self._length = [], 0
            if self._length > self._limit or not piece:
                continue
            self._length += len(piece)
            if self._length > self._limit:
                self._pieces = []
                lines.append(None)
            else:
                self._pieces.append(piece)
        return lines
