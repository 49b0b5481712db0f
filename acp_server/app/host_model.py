"""Models that a client or a plugin serves, so that its keys stay with it."""

from collections.abc import Awaitable, Callable

import anyio
from msgspec.structs import astuple, replace

from acp_protocol.sdk.host import ModelDelta
from acp_protocol.values.capabilities import Complete, Completion
from acp_protocol.values.messages import AssistantMessage, Message, Reasoning, ToolUse, Usage, text_of
from acp_runtime import Failure
from acp_runtime.base.ids import new_id
from acp_runtime.ports.model import BYTES_PER_TOKEN, Listener, Model, ModelError, ModelRequest, names_overflow


class _Relay:
    def __init__(self, listener: Listener) -> None:
        self._listener = listener
        self.got_text = self.got_thought = False
        self.characters = 0

    def add(self, text: str | None, thought: str | None) -> None:
        self.characters += len(text or "") + len(thought or "")
        if thought:
            self.got_thought = True
            self._listener.thought(thought)
        if text:
            self.got_text = True
            self._listener.text(text)


class HostModels:
    def __init__(self, ask: Callable[[Complete], Awaitable[Completion]]) -> None:
        self.ask = ask
        self.listening: dict[str, _Relay] = {}

    def open(self, name: str) -> Model:
        return _HostModel(self, name)

    def on_delta(self, delta: ModelDelta) -> None:
        if relay := self.listening.get(delta.request):
            relay.add(delta.text, delta.thought)


class _HostModel:
    context_window = None

    def __init__(self, remote: HostModels, name: str) -> None:
        self._remote, self._name = remote, name

    async def complete(self, request: ModelRequest, listener: Listener) -> Completion:
        number, messages = new_id("request"), tuple(self._portable(entry.message) for entry in request.history)
        about = request.session_id, request.agent, number, self._name
        relay = self._remote.listening[number] = _Relay(listener)
        try:
            asked = Complete(*about, request.system_prompt, messages, request.tools, request.effort)
            completion = await self._remote.ask(asked)
        except anyio.get_cancelled_exc_class():
            request.on_unfinished(Usage(0, relay.characters // BYTES_PER_TOKEN))
            raise
        except Failure as failure:
            if relay.characters:
                request.on_unfinished(Usage(0, relay.characters // BYTES_PER_TOKEN))
            if names_overflow(failure.message):
                raise ModelError("context_overflow", failure.message) from None
            raise ModelError("model_unavailable", failure.message, may_be_overflow=True) from None
        finally:
            del self._remote.listening[number]
        if completion.usage and not all(0 <= count < 2**40 for count in astuple(completion.usage)):
            raise ModelError("model_unavailable", f"the usage that was reported for {self._name} is impossible")
        parts = completion.message.content
        thought = "".join(part.text for part in parts if isinstance(part, Reasoning))
        relay.add(None if relay.got_text else text_of(parts, ""), None if relay.got_thought else thought)
        return replace(completion, message=replace(completion.message, origin=self._name))

    def _portable(self, message: Message) -> Message:
        """Return a message without the reasoning and signatures of another model, which only that model can use."""
        if not isinstance(message, AssistantMessage) or message.origin == self._name:
            return message
        kept = (part for part in message.content if not isinstance(part, Reasoning))
        return replace(message, content=tuple(replace(p, opaque=None) if isinstance(p, ToolUse) else p for p in kept))
