"""Redacting what a command prints: known secrets, and those that the lines around them give away.

The second kind are in no file that was read beforehand: the body of a private key and, in a diff, a `.env` file's old
values and the text of a denied file.
"""

import codecs
import os
import re
from collections.abc import Callable
from typing import Literal

from acp_runtime.base.redaction import REDACTED, Secrets, Stream
from acp_runtime.permissions.secret_files import is_env_name
from acp_runtime.permissions.secret_values import in_line, is_random

_MAX_HELD_CHARS = 64 * 1024
_MAX_LINES_BEFORE_BODY = 4  # an encrypted key has headers and a blank line
_FULL_LINE_CHARS = 40

_STYLE = r"(?:\x1b\[[\d;]*+m)"
_KEY_START = re.compile(r"-----BEGIN [A-Z ]{0,20}PRIVATE KEY(?: BLOCK)?-----")
_BASE64 = re.compile(r"[A-Za-z0-9+/=]{16,}")
_DIFF_HEADER = re.compile(r"diff --(?:git|cc) (.{1,2000})")
_CHANGED_VARIABLE = re.compile(r"[-+](?:export )?[A-Z_][A-Z\d_]*+=")
_WORTH_READING = re.compile(rf"\n{_STYLE}*+(?:diff --|[-+]{_STYLE}*+(?:export )?[A-Z_][A-Z\d_]*+=)")
# An unfinished line that may turn out to be one of the above. Any other, such as a prompt, is passed on at once.
_WORTH_WAITING_FOR = re.compile(rf"^{_STYLE}*+(?:[-+]|diff |d(?:i|if|iff)?$|\x1b[\[\d;]*$)|-----|-$")


class OutputRedactor:
    """Redacts a command's output, which comes in pieces of bytes. `is_denied` judges the names in a diff."""

    def __init__(self, secrets: Secrets, pass_on: Callable[[bytes], None], is_denied: Callable[[str], bool]) -> None:
        self._secrets, self._pass_on, self._is_denied = secrets, pass_on, is_denied
        self._decoder = codecs.getincrementaldecoder("utf-8")("surrogateescape")
        self._known = Stream(secrets, self._add_lines)
        self._held = ""
        self._key_lines_left = 0  # for how many more lines a key's body is expected
        self._diff_of: Literal["env", "denied", "other"] | None = None  # the file that the last header named
        self._in_hunks = False

    def add(self, piece: bytes) -> None:
        self._known.add(self._decoder.decode(piece))

    def flush(self) -> None:
        self._known.add(self._decoder.decode(b"", final=True))
        self._known.end()
        held, self._held = self._held, ""
        self._emit(held)

    def redact(self, text: str) -> str:
        """Return a whole text redacted, apart from this stream."""
        pieces: list[bytes] = []
        redactor = OutputRedactor(self._secrets, pieces.append, self._is_denied)
        redactor.add(text.encode())
        redactor.flush()
        return b"".join(pieces).decode()

    def _add_lines(self, piece: str) -> None:
        text = self._held + piece
        end = max(text.rfind("\n"), -1 if self._in_secret_text() else text.rfind("\r")) + 1
        self._emit(text[:end])
        rest, self._held = text[end:], ""
        if len(rest) < _MAX_HELD_CHARS and (self._in_secret_text() or _WORTH_WAITING_FOR.search(rest)):
            self._held = rest
        else:
            self._emit(rest)

    def _in_secret_text(self) -> bool:
        return bool(self._key_lines_left) or self._diff_of in ("env", "denied")

    def _emit(self, text: str) -> None:
        if self._in_secret_text() or "PRIVATE KEY" in text or _WORTH_READING.search(f"\n{text}"):
            text = "".join(self._redact_diff(self._without_key(line)) for line in re.findall(r".*\n|.+", text))
        if text:
            self._pass_on(text.encode(errors="surrogateescape"))

    def _without_key(self, line: str) -> str:
        """Redact a line of a private key, whatever a program such as `grep -n` has put before it."""
        start = _KEY_START.search(line)
        if not start and not self._key_lines_left:
            return line
        at = start.end() if start else 0
        body = _BASE64.sub(lambda run: REDACTED if _is_key_material(run[0]) else run[0], line[at:])
        if "-----END" in body:
            self._key_lines_left = 0
        else:
            self._key_lines_left = _MAX_LINES_BEFORE_BODY if start or REDACTED in body else self._key_lines_left - 1
        return line[:at] + body

    def _redact_diff(self, line: str) -> str:
        """Redact a line of a diff. With no header, as after `| grep`, any changed variable may be a secret."""
        plain = re.sub(_STYLE, "", line)
        if header := _DIFF_HEADER.match(plain):
            names, self._in_hunks = _names_in(header[1].rstrip()), False
            is_env = any(is_env_name(os.path.basename(name)) for name in names)
            self._diff_of = "denied" if any(map(self._is_denied, names)) else "env" if is_env else "other"
            return line
        if self._diff_of in ("env", "denied"):
            if plain.startswith("@@") and not self._in_hunks:
                self._in_hunks = True
                if self._diff_of == "denied":
                    return f"{REDACTED}\n"
            elif self._in_hunks and not plain.startswith((" ", "+", "-", "@@", "\\", "\n")):
                self._diff_of = None
        if self._diff_of == "denied" and self._in_hunks:
            return ""
        if self._diff_of == "env" or (self._diff_of is None and _CHANGED_VARIABLE.match(plain)):
            return Secrets(in_line(plain.lstrip("-+ "))).redact(line)
        return line


def _names_in(header: str) -> set[str]:
    """Return the names that `a/OLD b/NEW` may stand for. They may have spaces, and the prefixes may be missing."""
    words = {*header.split()[:2], header[: len(header) // 2]}
    return {name for word in words for name in (word.strip('"'), re.sub(r"^\w/", "", word.strip('"')))}


def _is_key_material(run: str) -> bool:
    return len(run) >= _FULL_LINE_CHARS or is_random(run)
