"""Builds Chat Completions tool calls from their streamed deltas.

Indexes may be missing or all zero, and ids may be empty, reused, or different in every delta.
"""

import re

import msgspec

from acp_protocol.values.base import JsonObject
from acp_protocol.values.messages import ToolUse
from acp_runtime.models.reply import Partial

_MARK = re.compile(r'\\.?|["{}]', re.DOTALL)


class _Function(Partial):
    name: str | None = None
    arguments: str | JsonObject | None = None


class CallDelta(Partial):
    index: int | None = None
    id: str | None = None
    function: _Function | None = None
    extra_content: JsonObject | None = None  # Gemini's thought signature


class _Call(msgspec.Struct):
    id: str
    name: str = ""
    arguments: list[str] = []
    signature: JsonObject | None = None
    may_be_echo: bool = False  # some servers name a call once more after its last piece
    scanned: int = 0  # pieces of the arguments; the next three tell how things stand after those
    depth: int | None = None
    quoted: bool = False
    escape: str = ""

    def is_followed_by(self, id: str, name: str, arguments: str) -> bool:
        """Return whether a delta with this call's index starts another call."""
        if not (name and self.name):
            return False
        if name != self.name or (id and self.id and id != self.id):
            return True
        return arguments.lstrip()[:1] in "{" and self._is_closed()

    def _is_closed(self) -> bool:
        """Return whether the arguments so far are a closed object.

        Each piece is scanned only once, because a server may repeat the name in every delta.
        """
        unread = self.escape + "".join(self.arguments[self.scanned :])
        self.scanned, self.escape = len(self.arguments), ""
        for mark in _MARK.findall(unread):
            if mark == '"':
                self.quoted = not self.quoted
            elif mark == "\\":
                self.escape = mark
            elif mark in ("{", "}") and not self.quoted:
                self.depth = (self.depth or 0) + (1 if mark == "{" else -1)
        return self.depth == 0


class CallAssembler:
    def __init__(self) -> None:
        self._calls: list[_Call] = []
        self._by_index: dict[int | None, _Call] = {}
        self._by_id: dict[tuple[int | None, str], _Call] = {}

    @property
    def count(self) -> int:
        """How many calls have begun. A last one that may be an echo does not count yet."""
        last = self._calls[-1] if self._calls else None
        return len(self._calls) - bool(last and last.may_be_echo and not last.arguments)

    def add(self, piece: CallDelta) -> None:
        function = piece.function or _Function()
        id, name, arguments = piece.id or "", function.name or "", function.arguments
        if isinstance(arguments, dict):
            arguments = msgspec.json.encode(arguments).decode()
        call = self._by_id.get((piece.index, id)) or self._by_index.get(piece.index)
        if call is None or call.is_followed_by(id, name, arguments or ""):
            call = _Call(id, may_be_echo=call is not None and call.name == name and id in ("", call.id))
            self._calls.append(call)
        self._by_index[piece.index] = self._by_index[None] = call
        if id and id == call.id:
            self._by_id[piece.index, id] = call
        call.name = call.name or name
        call.signature = piece.extra_content or call.signature
        if arguments:
            call.arguments.append(arguments)

    def uses(self) -> list[ToolUse]:
        return [
            ToolUse(call.id, call.name, "".join(call.arguments), call.signature)
            for call in self._calls
            if call.arguments or (call.name and not call.may_be_echo)
        ]
