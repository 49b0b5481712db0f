"""The messages that the model sees: building them one event at a time, measuring them and making them smaller.

Whatever the log holds, the result is one that every API takes: no empty message, user messages in a row joined into
one, and the answers to a reply's calls right after it, complete and in the model's order.
"""

from collections.abc import Callable, Collection, Iterable, Iterator
from copy import copy
from itertools import count

from msgspec import Struct
from msgspec.structs import replace

from acp_protocol.values.messages import (
    AssistantMessage,
    Content,
    Image,
    Message,
    Part,
    Text,
    ToolAnswer,
    ToolMessage,
    ToolUse,
    UserMessage,
    text_of,
)
from acp_runtime.ports.model import BYTES_PER_TOKEN, Entry

_TOKENS_PER_IMAGE = 1500
_SHORT_OUTPUT_TOKENS = 100
_MAX_KEPT_TOKENS = 20_000

_DROPPED = Text("[An image was here. The model's provider refused it.]")
_PRUNED = Text("[This output was removed to save room. Call the tool again if you need it.]")

Blocks = tuple[Content, ...]


def note(text: str) -> Text:
    """Wrap text in a note's tags. A closing tag inside it is defused, since notes quote files and other agents."""
    return Text(f"<system-note>\n{text.replace('</system-note', '<∕system-note')}\n</system-note>")  # noqa: RUF001


def legible(content: Iterable[Content], separator: str) -> str:
    """Return content as text for a person, with each image shown as its type."""
    return separator.join(part.text if isinstance(part, Text) else f"[{part.mime_type}]" for part in content)


def is_empty(message: AssistantMessage) -> bool:
    return not any(
        isinstance(part, ToolUse) or (isinstance(part, Text) and part.text and not part.text.isspace())
        for part in message.content
    )


def tokens_in(text: str) -> int:
    return (len(text) if text.isascii() else len(text.encode(errors="replace"))) // BYTES_PER_TOKEN + 1


def estimate_tokens(content: Iterable[Content | Part]) -> int:
    return sum(
        _TOKENS_PER_IMAGE
        if isinstance(part, Image)
        else tokens_in(part.arguments if isinstance(part, ToolUse) else part.text)
        for part in content
    )


def size_of(message: Message) -> int:
    if isinstance(message, ToolMessage):
        return sum(estimate_tokens(answer.content) for answer in message.results)
    return estimate_tokens(message.content)


def images_in(messages: Iterable[Message]) -> list[Image]:
    contents = (each.content for m in messages for each in (m.results if isinstance(m, ToolMessage) else (m,)))
    return [part for content in contents for part in content if isinstance(part, Image)]


def image_remover(only: Collection[int] | None) -> Callable[[Message], Message]:
    """Return a function that removes images from the messages that it is given in turn: those at `only`, or all."""
    positions = count()

    def strip(content: Blocks) -> Blocks:
        return tuple(
            _DROPPED if isinstance(part, Image) and (only is None or next(positions) in only) else part
            for part in content
        )

    return lambda m: UserMessage(strip(m.content)) if isinstance(m, UserMessage) else _each_answer(m, strip)


def without_origin(message: Message) -> Message:
    """Return a reply as if no known model had written it, so that nothing signed in it is sent back."""
    return replace(message, origin="") if isinstance(message, AssistantMessage) else message


def both_ends(text: str, limit: int) -> str:
    """Return about `limit` characters of a text, from its start and its end."""
    if len(text) <= limit:
        return text
    start, end = text[: limit // 3], text[len(text) - 2 * limit // 3 :]
    return f"{start}\n[... {len(text) - len(start) - len(end):,} characters were cut to save room ...]\n{end}"


def shortened(content: Blocks, tokens: int) -> Blocks:
    """Cut each text to about that many tokens. If that leaves twice as much, cut all the blocks as one text."""
    each_cut = tuple(Text(_excerpt(part.text, tokens)) if isinstance(part, Text) else part for part in content)
    return each_cut if estimate_tokens(each_cut) <= 2 * tokens else (Text(_excerpt(legible(content, "\n"), tokens)),)


def shortened_reply(reply: AssistantMessage, answers: ToolMessage | None, tokens: int) -> list[Message]:
    """Cut a reply and its answers to about that many tokens.

    A cut call would not be JSON and cut reasoning would not fit its signature, so the calls become a note in place of
    their answers, and the reasoning goes.
    """
    words = AssistantMessage((Text(_excerpt(text_of(reply.content, ""), tokens // 2).strip() or "(tool calls)"),))
    if answers is None:
        return [words]
    pairs = zip(reply.calls, answers.results, strict=True)
    calls = "\n".join(f"{call.name} {call.arguments}\nResult: {text_of(answer.content)}" for call, answer in pairs)
    return [words, UserMessage((note(f"Your calls were too long to keep whole:\n{_excerpt(calls, tokens // 2)}"),))]


def _excerpt(text: str, tokens: int) -> str:
    size = tokens_in(text)
    return text if size <= tokens else both_ends(text, len(text) * tokens // size)


def _each_answer(message: Message, change: Callable[[Blocks], Blocks]) -> Message:
    if not isinstance(message, ToolMessage):
        return message
    return ToolMessage(tuple(replace(answer, content=change(answer.content)) for answer in message.results))


def _after_change(entries: list[Entry], start: int) -> list[Entry]:
    """Return a copy of the list, with each reply from `start` on marked as having a changed prefix."""
    return entries[:start] + [
        Entry(entry.message, prefix_changed=True)
        if isinstance(entry.message, AssistantMessage) and not entry.prefix_changed
        else entry
        for entry in entries[start:]
    ]


class Kept(Struct, frozen=True):
    """What a call gave the model to go by. It is never pruned, and is repeated after a summary."""

    call: str
    text: str


class Mark(Struct, frozen=True):
    """A snapshot of a history. Only the last entry of a list ever changes, so only that one is copied."""

    entries: list[Entry]
    length: int
    last: list[Entry]
    kept: dict[str, Kept]
    prefix_changes: int


class History:
    """The list of messages for the next request, with an estimate of its size."""

    def __init__(self) -> None:
        self.entries: list[Entry] = []
        self.tokens = 0  # as last reported, plus an estimate of what came since
        self.accepted = 0  # how many entries a provider has taken
        self.prefix = 0  # the tokens of the system prompt and the tools, which come before the entries
        self.rewrites = 0
        self.origin_ids: set[str] = set()  # the ids that providers have given calls
        self._prefix_changes = 0
        self.started_reply: AssistantMessage | None = None  # as far as its calls have begun, while it streams
        self._kept: dict[str, Kept] = {}  # by topic, oldest first; replaced, never changed in place
        self._calls: dict[str, ToolUse] = {}
        self._answers: dict[str, ToolAnswer] = {}
        self._after_step: list[Content] = []  # what was said or noted between calls and their results
        self._latest_words = 0  # how many blocks at the end are what the user said last
        self._sealed: Entry | None = None

    @property
    def unanswered(self) -> list[ToolUse]:
        return [call for call in self._calls.values() if call.id not in self._answers]

    @property
    def is_in_step(self) -> bool:
        """Whether a reply is still streaming, or has calls that are unanswered."""
        return bool(self._calls)

    def awaits(self, call: str) -> bool:
        """Return whether the model made this call, and so will get its result."""
        return call in self._calls

    def set_prefix(self, size: int) -> None:
        tokens = size // BYTES_PER_TOKEN
        self.tokens, self.prefix = self.tokens + tokens - self.prefix, tokens

    def change_prefix(self) -> None:
        """Record that the system prompt or the tools have changed."""
        self._prefix_changes += 1
        self.entries = _after_change(self.entries, 0)

    def say(self, content: tuple[Content, ...]) -> None:
        self._add_user(content, before=0)
        self._latest_words = 0 if self.is_in_step else len(content)

    def note(self, text: str) -> None:
        """Add a note. It goes before the user's unanswered words, for which it is context."""
        self._add_user((note(text),), before=self._latest_words)

    def end_turn(self) -> None:
        self._latest_words = 0

    def seal(self) -> None:
        """Make the next user message a new one, instead of joining it to the last."""
        self._sealed = self.entries[-1] if self.entries else None

    def extend_reply(self, piece: AssistantMessage) -> None:
        """Add to a reply that is still streaming, so that its calls can be answered before it ends."""
        earlier = self.started_reply.content if self.started_reply else ()
        self.started_reply = replace(piece, content=earlier + piece.content)
        self._calls |= {call.id: call for call in piece.calls}

    def reply(self, message: AssistantMessage, tokens: int | None) -> None:
        self.accepted, self._latest_words, self.started_reply = len(self.entries), 0, None
        if not is_empty(message):
            self.entries.append(Entry(message))
            self._calls = {call.id: call for call in message.calls}
            self.origin_ids.update(call.origin_id for call in message.calls if call.origin_id)
        early_results = sum(estimate_tokens(answer.content) for answer in self._answers.values())
        self.tokens = tokens + early_results if tokens else self.tokens + estimate_tokens(message.content)
        self._end_step_if_answered()

    def answer(self, answer: ToolAnswer) -> None:
        """Add a call's result. It is ignored if the model did not make the call."""
        if answer.call in self._calls:
            self._answers[answer.call] = answer
            self.tokens += estimate_tokens(answer.content)
            self._end_step_if_answered()

    def add_to_answer(self, call: str, text: str) -> None:
        """Add a line to a result of the last step, which the model has not been sent yet."""

        def extended(answer: ToolAnswer) -> ToolAnswer:
            return replace(answer, content=(Text(f"{text_of(answer.content)}\n{text}"),))

        if self.entries and isinstance(last := self.entries[-1].message, ToolMessage):
            results = tuple(extended(each) if each.call == call else each for each in last.results)
            self.entries[-1] = Entry(ToolMessage(results))
            self.tokens += tokens_in(text)
        else:
            self.note(text)

    def answered_calls(self) -> Iterator[tuple[ToolUse, ToolAnswer]]:
        """Yield each call with its result as the model now sees it, newest first."""
        for at in reversed(range(len(self.entries))):
            if isinstance(reply := self.entries[at].message, AssistantMessage) and (answers := self._answers_to(at)):
                yield from zip(reversed(reply.calls), reversed(answers.results), strict=False)

    def _end_step_if_answered(self) -> None:
        if self._calls and len(self._answers) == len(self._calls) and self.started_reply is None:
            self.entries.append(Entry(ToolMessage(tuple(self._answers[call] for call in self._calls))))
            waiting = tuple(self._after_step)
            self._forget_step()
            if waiting:
                self._add_user(waiting, before=0)

    def _forget_step(self) -> None:
        self._calls, self._answers, self._after_step, self.started_reply = {}, {}, [], None

    def fork(self) -> History:
        """Return a copy up to the last complete step. It shares the messages and their cached encodings."""
        fork = copy(self)
        fork.entries = self.entries[:-1] if self._calls and not self.started_reply else self.entries[:]
        fork._forget_step()
        fork.origin_ids = set(self.origin_ids)
        fork.end_turn()
        fork.seal()
        return fork

    def revise(self, span: slice, change: Callable[[Message], Message]) -> None:
        entries = self.entries[:]
        entries[span] = [Entry(change(each.message), prefix_changed=each.prefix_changed) for each in entries[span]]
        self._replace_entries(entries)

    def keep(self, topic: str, kept: Kept | None) -> None:
        """Set or remove what is kept on a topic. Past the limit, the oldest topics give way."""
        self._kept = {name: each for name, each in self._kept.items() if name != topic} | (
            {topic: kept} if kept else {}
        )
        while sum(tokens_in(each.text) for each in self._kept.values()) > _MAX_KEPT_TOKENS:
            del self._kept[next(iter(self._kept))]

    def pruned(self, message: Message) -> Message:
        """Return a message without its long tool results, except those that are kept."""
        if not isinstance(message, ToolMessage):
            return message
        kept = {each.call for each in self._kept.values()}

        def prune(answer: ToolAnswer) -> ToolAnswer:
            stays = answer.call in kept or estimate_tokens(answer.content) <= _SHORT_OUTPUT_TOKENS
            return answer if stays else replace(answer, content=(_PRUNED,))

        return ToolMessage(tuple(map(prune, message.results)))

    def summarise(self, end: int, summary: str) -> None:
        opening: tuple[Content, ...] = (note("The conversation so far was replaced by this summary."), Text(summary))
        tail = self.entries[end:]
        replies = (entry.message for entry in tail if isinstance(entry.message, AssistantMessage))
        in_tail = {call.id for reply in replies for call in reply.calls}
        opening += tuple(note(each.text) for each in self._kept.values() if each.call not in in_tail)
        if tail and isinstance(first := tail[0].message, UserMessage):
            opening, tail = opening + first.content, tail[1:]
        unaccepted = len(self.entries) - self.accepted
        self._replace_entries([Entry(UserMessage(opening)), *tail])
        self.accepted = max(0, len(self.entries) - unaccepted)

    @property
    def latest_words(self) -> tuple[Content, ...]:
        """What the user said last in this turn, if the model has not yet answered it."""
        last = self.entries[-1].message if self._latest_words else None
        return last.content[-self._latest_words :] if isinstance(last, UserMessage) else ()

    def largest_message(self) -> int:
        """Return the tokens of the largest message but for the latest words. A reply counts with its answers."""
        return max((size for _, size in self._sizes()), default=0)

    def shorten(self, tokens: int) -> None:
        """Cut each message that is longer to about that many tokens, but not the latest words."""
        entries = self.entries[:]
        for at, size in self._sizes():
            message = entries[at].message
            if size <= tokens:
                continue
            if isinstance(message, AssistantMessage):
                cut = shortened_reply(message, self._answers_to(at), tokens)
                entries[at : at + len(cut)] = map(Entry, cut)
            elif isinstance(message, UserMessage):
                words = self.latest_words if at == len(entries) - 1 else ()
                rest = message.content[: len(message.content) - len(words)]
                entries[at] = Entry(UserMessage(shortened(rest, tokens) + words))
        self._replace_entries(entries)

    def shorten_latest_words(self, tokens: int) -> None:
        if (words := self.latest_words) and isinstance(last := self.entries[-1].message, UserMessage):
            cut = shortened(words, tokens)
            self._replace_entries([*self.entries[:-1], Entry(UserMessage(last.content[: -len(words)] + cut))])
            self._latest_words = len(cut)

    def mark(self) -> Mark:
        return Mark(self.entries, len(self.entries), self.entries[-1:], self._kept, self._prefix_changes)

    def restore(self, mark: Mark) -> None:
        self._forget_step()
        entries = mark.entries[: mark.length - len(mark.last)] + mark.last
        self._set_entries(entries if mark.prefix_changes == self._prefix_changes else _after_change(entries, 0))
        self._latest_words = 0
        self.accepted, self._kept = min(self.accepted, mark.length), mark.kept

    def _sizes(self) -> Iterator[tuple[int, int]]:
        """Yield the place and size of each user message, less the latest words, and of each reply with its answers."""
        for at, entry in enumerate(self.entries):
            if isinstance(entry.message, ToolMessage):
                continue
            answers = self._answers_to(at)
            spared = estimate_tokens(self.latest_words) if at == len(self.entries) - 1 else 0
            yield at, size_of(entry.message) + (size_of(answers) if answers else 0) - spared

    def _answers_to(self, at: int) -> ToolMessage | None:
        following = self.entries[at + 1].message if at + 1 < len(self.entries) else None
        return following if isinstance(following, ToolMessage) else None

    def _replace_entries(self, entries: list[Entry]) -> None:
        """Use a rewritten list, in which the replies after the first difference have lost their prefix."""
        pairs = enumerate(zip(self.entries, entries, strict=False))
        first = next((at for at, (old, new) in pairs if old.message != new.message), len(entries))
        self._set_entries(_after_change(entries, first))

    def _set_entries(self, entries: list[Entry]) -> None:
        self.entries = entries
        self.rewrites += 1
        self.tokens = self.prefix + sum(size_of(entry.message) for entry in entries)

    def _add_user(self, content: tuple[Content, ...], before: int) -> None:
        if self.is_in_step:  # no API takes a message between a call and its result
            self._after_step += content
            return
        self.tokens += estimate_tokens(content)
        last = self.entries[-1] if self.entries else None
        if last and last is not self._sealed and isinstance(last.message, UserMessage):
            at = len(last.message.content) - before
            content = last.message.content[:at] + content + last.message.content[at:]
            self.entries.pop()
            self.accepted = min(self.accepted, len(self.entries))
        self.entries.append(Entry(UserMessage(content)))
