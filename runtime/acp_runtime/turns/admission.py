"""What the user's input passes before it is stored."""

from msgspec.json import encode
from msgspec.structs import replace

from acp_protocol.values.base import JsonObject
from acp_protocol.values.messages import Content, Image, text_of
from acp_runtime.context import Context
from acp_runtime.failure import Failure
from acp_runtime.inbox import Item
from acp_runtime.schemas import Schema
from acp_runtime.screening import Blocked


async def screen_task(
    session: Context, content: tuple[Content, ...], output_schema: JsonObject | None
) -> tuple[Content, ...]:
    """Check a task and return its content as it may be stored. A schema cannot be redacted, so it must pass whole."""
    if not any(isinstance(part, Image) or part.text.strip() for part in content):
        raise Failure("invalid_input", "the message is empty")
    if output_schema is not None:
        Schema(output_schema, "the output schema")
        if not await session.screen.passes(encode(output_schema).decode(), "user"):
            raise Blocked("the output schema holds text that it does not pass")
    return await session.screen.content(content, "user")


async def admit(session: Context, item: Item) -> Item:
    """The item as it may be stored. Raises `Blocked`."""
    content = await screen_task(session, item.content, item.output_schema)
    if session.options.lineage:
        return replace(item, content=content)
    if (hooks := await session.greet()).halt is None:
        hooks = await session.hook("UserPromptSubmit", text=text_of(content))
    if hooks.decision == "deny" or hooks.halt is not None:
        why, session.halt = hooks.reason or session.halt, None
        raise Blocked(why, by="a hook")
    return replace(item, content=content, context=hooks.context)
