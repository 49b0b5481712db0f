"""Converts what an MCP server returns to text and images for the model."""

from collections.abc import Iterable

import msgspec
from mcp import types

from acp_protocol.values.messages import Content, Image, Text
from acp_runtime.base.errors import Failure
from acp_runtime.base.redaction import Secrets
from acp_runtime.ports.tool import ToolResult
from acp_runtime.toolkit.media import checked_image

MAX_IMAGES = 8


def to_result(result: types.CallToolResult, secrets: Secrets) -> ToolResult:
    images: list[Image] = []
    texts = _convert(result.content, images)
    text = secrets.redacted("\n".join(filter(None, texts)))
    if result.structured_content is not None and not _is_repeated(result.structured_content, texts):
        text += "\n" * bool(text) + msgspec.json.encode(secrets.redacted(result.structured_content)).decode()
    placeholder = "[The result is an image.]" if images else "[No output.]"
    return ToolResult(text or placeholder, "failure" if result.is_error else "success", tuple(images))


def to_prompt(result: types.GetPromptResult, secrets: Secrets) -> tuple[Content, ...]:
    """Return a prompt's messages as one text and their images. Roles are named unless all are the user's."""
    images: list[Image] = []
    has_roles = any(message.role != "user" for message in result.messages)
    texts = [
        f"{message.role}: {text}" if has_roles else text
        for message in result.messages
        for text in _convert([message.content], images)
        if text
    ]
    return Text(secrets.redacted("\n\n".join(texts))), *images


def _convert(blocks: Iterable[types.ContentBlock], images: list[Image]) -> list[str]:
    """Return the blocks' texts, and add their images to the list."""
    texts: list[str] = []
    for block in blocks:
        match block:
            case types.TextContent(text=text):
                texts.append(text)
            case types.ImageContent(data=data, mime_type=mime_type):
                texts.append(_add_image(images, data, mime_type, "An image"))
            case types.AudioContent():
                texts.append(f"[Audio ({block.mime_type}) was left out.]")
            case types.ResourceLink():
                texts.append(f"[Resource {block.name}: {block.uri}] {block.description or ''}".strip())
            case types.EmbeddedResource(resource=types.TextResourceContents(uri=uri, text=text)):
                texts.append(f"[Resource {uri}]\n{text}")
            case types.EmbeddedResource(resource=types.BlobResourceContents(uri=uri, blob=data, mime_type=kind)):
                if kind and kind.startswith("image/"):
                    texts.append(_add_image(images, data, kind, uri))
                else:
                    texts.append(f"[Binary resource {uri} was left out.]")
    return texts


def _add_image(images: list[Image], data: str, mime_type: str, name: str) -> str:
    """Add an image to the list, and return "", or else return why it was left out."""
    if len(images) == MAX_IMAGES:
        return f"[{name} was left out: a result may have {MAX_IMAGES}.]"
    try:
        images.append(checked_image(data, mime_type, name))
    except Failure as failure:
        return f"[Left out: {failure.message}]"
    return ""


def _is_repeated(structured: object, texts: list[str]) -> bool:
    """Return whether a text repeats the structured content, which may wrap it as `{"result": value}`."""
    values = [_as_json(text) for text in texts]
    candidates = (*values, *texts, values, texts)
    return any(structured in (each, {"result": each}) for each in candidates)


def _as_json(text: str) -> object:
    try:
        return msgspec.json.decode(text)
    except msgspec.DecodeError, RecursionError:
        return text
