"""Builds a session's system prompt, and keeps it unchanged when a section of it changes.

A changed prompt would lose the provider's cache and void the model's earlier reasoning. So a section that is added,
changed or removed later, such as a guide or the list of skills, reaches the model as a note.
"""

from binascii import crc32
from collections.abc import Collection, Mapping, Sequence

from acp_runtime.core.context import Context
from acp_runtime.ports.options import PromptParts, TurnConfig

_TOPIC = "section "


class SystemPrompt:
    """One session's system prompt, and the notes that bring it up to date."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._updates: dict[str, str] = {}  # by topic
        self._screened: dict[str, tuple[str, str]] = {}  # by topic, a text before and after screening

    async def build(self, parts: Sequence[str | Mapping[str, str] | None]) -> tuple[str, PromptParts]:
        """Return the prompt and what it was made from. A part is a fixed text, or sections by their names.

        The logged prompt is kept if the fixed texts are the same. Raises `Blocked`.
        """
        sections = {name: text for part in parts if isinstance(part, Mapping) for name, text in part.items() if text}
        texts = (text for part in parts if part for text in ([part] if isinstance(part, str) else part.values()))
        prompt = await self.screened("system", "\n\n".join(filter(None, texts)))
        fixed = _digest("\0".join(part for part in parts if part and isinstance(part, str)))
        current = PromptParts(fixed, {name: _digest(text) for name, text in sections.items()})
        logged, kept = self._context.state.config, current
        if logged and logged.prompt_parts and logged.prompt_parts.fixed == fixed:
            prompt, kept = logged.system_prompt, logged.prompt_parts
        self._updates = await self._differences(sections, current, kept)
        return prompt, kept

    async def note_updates(self) -> None:
        """Tell the model how the sections differ from its prompt, unless it knows. A summary makes it forget."""
        for topic, text in self._updates.items():
            await self._context.note(text, topic)

    async def note_guides_for(self, paths: Collection[str], config: TurnConfig) -> None:
        """Tell the model the guides and rules for files that it has read or written, and again when one changes."""
        context = self._context
        guidance = await context.services.guides.for_paths(context.roots, paths)
        context.feed.notice_once(*guidance.notices)
        in_prompt = config.prompt_parts.sections if config.prompt_parts else {}
        for file, text in guidance.texts.items():
            topic = f"guide {file}"
            if file not in in_prompt and _TOPIC + file not in self._updates:
                if self._screened.get(topic, ("",))[0] != text:
                    self._screened[topic] = text, await context.screen.text_or_placeholder(text, "context")
                await context.note(self._screened[topic][1], topic)

    async def screened(self, topic: str, text: str) -> str:
        """Return a text as the gate passes it, asking only if it has changed. Raises `Blocked`."""
        if self._screened.get(topic, (None,))[0] != text:
            self._screened[topic] = text, await self._context.screen.text(text, "context")
        return self._screened[topic][1]

    async def _differences(self, sections: Mapping[str, str], now: PromptParts, kept: PromptParts) -> dict[str, str]:
        """Return a note for each section that differs from the kept prompt, or that an earlier note has overridden."""
        noted = [topic.removeprefix(_TOPIC) for topic in self._context.state.notes if topic.startswith(_TOPIC)]
        notes = {}
        for name in dict.fromkeys((*sections, *kept.sections, *noted)):
            if name in noted or now.sections.get(name) != kept.sections.get(name):
                if name in sections:
                    text = f"Update of {name}, in place of any earlier version:\n{sections[name]}"
                else:
                    text = f"Removed, and no longer in effect: {name}"
                notes[_TOPIC + name] = await self.screened(_TOPIC + name, text)
        return notes


def _digest(text: str) -> str:
    return f"{len(text)}:{crc32(text.encode(errors='surrogatepass')):08x}"  # a real hash is slow to load
