"""Separates a reply's text from the thoughts that some servers leave at its start, in tags."""

from collections.abc import Iterator

_TAGS = {"<think>": "</think>", "<thought>": "</thought>"}  # the second is Gemini's
_MAX_LEADING_SPACE = 100


class ThinkTags:
    """Splits streamed text the same way however it is cut. Only a tag that opens the reply counts."""

    def __init__(self) -> None:
        self.tag: str | None = None  # the opening tag, once it has come
        self._state = "start"  # then "thought" and "gap", and last "text"
        self._held = ""

    def feed(self, piece: str) -> Iterator[tuple[str, bool]]:
        """Yield each run of text that is now certain, and whether it is a thought."""
        text, self._held = self._held + piece, ""
        if self._state == "start":
            text = self._at_start(text)
        if self._state == "thought":
            thought, text = self._in_thought(text)
            if thought:
                yield thought, True
        if self._state == "gap" and (text := text.lstrip("\r\n")):
            self._state = "text"
        if text:
            yield text, False

    def finish(self) -> Iterator[tuple[str, bool]]:
        """Yield what was held back because it might have become a tag."""
        held, self._held = self._held, ""
        if held:
            yield held, self._state == "thought"

    @property
    def is_past_thoughts(self) -> bool:
        return self._state == "text"

    def _at_start(self, text: str) -> str:
        start = text.lstrip()
        for tag in _TAGS if len(text) - len(start) <= _MAX_LEADING_SPACE else ():
            if start.startswith(tag):
                self.tag, self._state = tag, "thought"
                return start.removeprefix(tag)
            if tag.startswith(start):
                self._held = text
                return ""
        self._state = "text"
        return text

    def _in_thought(self, text: str) -> tuple[str, str]:
        """Return the thought in `text`, and what follows its closing tag."""
        closing = _TAGS[self.tag or ""]
        thought, found, rest = text.partition(closing)
        if found:
            self._state = "gap"
        elif (at := text.rfind("<", -len(closing))) >= 0 and closing.startswith(text[at:]):
            thought, self._held = text[:at], text[at:]
        return thought, rest
