"""A model that replays a JSON file, for testing with no key and no server."""

import json
import os
import re
from typing import Annotated

import anyio
import msgspec

from acp_protocol.values.base import JsonObject, decode
from acp_protocol.values.capabilities import Completion
from acp_protocol.values.messages import AssistantMessage, Part, Reasoning, Text, ToolUse
from acp_runtime.models.reply import Stop
from acp_runtime.ports.model import Listener, ModelError, ModelRequest, Reason


class _Call(msgspec.Struct, forbid_unknown_fields=True):
    name: str
    arguments: JsonObject | str = {}  # a string goes as it is, to script broken JSON


class _Error(msgspec.Struct, forbid_unknown_fields=True):
    message: str
    reason: Reason = "model_unavailable"


class _Reply(msgspec.Struct, forbid_unknown_fields=True):
    thought: str = ""
    text: str = ""
    calls: tuple[_Call, ...] = ()
    stop_reason: Stop = "completed"
    pause_s: Annotated[float, msgspec.Meta(ge=0)] = 0
    error: _Error | None = None


_SCRIPT = msgspec.json.Decoder(list[_Reply])


class ScriptModel:
    """Replays a script. Its position comes from the history, so a session can continue in another process."""

    def __init__(self, name: str, path: str, context_window: int | None) -> None:
        self.context_window = context_window
        self._name = name
        self._path = path

    async def complete(self, request: ModelRequest, listener: Listener) -> Completion:
        replies = await self._load()
        at = sum(isinstance(entry.message, AssistantMessage) for entry in request.history)
        if at >= len(replies):
            raise self._unusable(f"has run out: reply {at + 1} is needed and it has {len(replies)}")
        reply = replies[at]
        for emit, text in ((listener.thought, reply.thought), (listener.text, reply.text)):
            for word in re.findall(r"\S+\s*|\s+", text):
                emit(word)
                await listener.drain()
                await anyio.sleep(reply.pause_s)
        if reply.error:
            raise ModelError(reply.error.reason, reply.error.message)
        return Completion(AssistantMessage(_parts(reply), self._name), stop_reason=reply.stop_reason)

    async def _load(self) -> list[_Reply]:
        try:
            # `json` takes any Unicode encoding, and names the line and column of a mistake.
            replies = json.loads(await anyio.Path(os.path.expanduser(self._path)).read_bytes())
            return decode(_SCRIPT, json.dumps(replies))
        except OSError as error:
            raise self._unusable(f"cannot be read: {error.strerror}") from None
        except (ValueError, RecursionError) as error:
            raise self._unusable(f"is not a JSON list of replies: {error}") from None

    def _unusable(self, problem: str) -> ModelError:
        return ModelError("model_unavailable", f"The script {self._path} {problem}.")


def _parts(reply: _Reply) -> tuple[Part, ...]:
    parts: list[Part] = [Reasoning(reply.thought)] if reply.thought else []
    if reply.text:
        parts.append(Text(reply.text))
    for call in reply.calls:
        arguments = call.arguments if isinstance(call.arguments, str) else msgspec.json.encode(call.arguments).decode()
        parts.append(ToolUse("", call.name, arguments))
    return tuple(parts)
