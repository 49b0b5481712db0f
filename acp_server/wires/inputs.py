"""Converting what clients send into the runtime's values, and stored messages back again."""

import binascii
import os
import re
from collections.abc import Callable, Iterable, Sequence
lazy from urllib.parse import quote, unquote

from acp_protocol.acp.content import ContentBlock, EmbeddedResource, McpServer, ResourceContents, ResourceLink
from acp_protocol.values.messages import Content, Image, Text
from acp_runtime import Failure, system
from acp_runtime.ports.commands import EXPANSION_START
from acp_runtime.ports.options import Goal, McpConfig
from acp_runtime.toolkit.media import PDF, checked_image, image_of, media_type, pdf_text

_MISSING = " (there is no such file on disk)"
_LINK = rf"\[@(.*?)\]\((.*?)\)(?:{re.escape(_MISSING)})?"
_ATTACHMENT = r'<attachment from="(.*)">\n((?s:.*))\n</attachment>'


def to_goal(until: str | None, attempts: int = 1) -> Goal | None:
    if until is None and attempts != 1:
        raise Failure("invalid_input", "attempts need a goal to tell which one has passed: give `until` too")
    return None if until is None else Goal(until, attempts)


async def to_content(
    given: str | Iterable[ContentBlock], warn: Callable[[str], None] = lambda _: None
) -> tuple[Content, ...]:
    blocks = [Text(given)] if isinstance(given, str) else given
    return tuple([await _convert(block, warn) for block in blocks])


def as_typed(content: Sequence[Content]) -> tuple[ContentBlock, ...]:
    """Return a stored message as its author wrote it, without a command's expansion."""
    expanded = len(content) > 1 and isinstance(content[-1], Text) and content[-1].text.startswith(EXPANSION_START)
    return tuple(map(_restore, content[:-1] if expanded else content))


def mcp_configs(servers: Iterable[McpServer]) -> list[McpConfig]:
    configs = []
    for server in servers:
        is_remote = server.type in ("http", "sse")
        if not (server.url if is_remote else server.command and server.type in (None, "stdio")):
            problem = 'needs a command, or a url with "type": "http" or "sse"'
            raise Failure("invalid_input", f"MCP server {server.name!r} {problem}")
        env, headers = ({each.name: each.value for each in pairs} for pairs in (server.env, server.headers))
        command = None if is_remote else (server.command or "", *server.args)
        url = server.url if is_remote else None
        configs.append(McpConfig(server.name, command, env, url, headers, sse=server.type == "sse"))
    return configs


async def _convert(block: ContentBlock, warn: Callable[[str], None]) -> Content:
    if isinstance(block, Image):
        return checked_image(block.data, block.mime_type, "The attached image")
    if isinstance(block, ResourceLink):
        return _link(block, warn)
    if isinstance(block, EmbeddedResource):
        return await _embed(block.resource)
    return Text(f"\n{block.text}") if _looks_like_ours(block.text) else block


def _looks_like_ours(text: str) -> bool:
    """Return whether typed text starts as a stored link, attachment or expansion does.

    Such text is stored after one more line feed, which a replay takes off. So the two are never confused.
    """
    text = text.lstrip("\n")
    return text.startswith(("<attachment from=", EXPANSION_START)) or _as_link(text) is not None


def _as_link(text: str) -> re.Match[str] | None:
    return re.fullmatch(_LINK, text) if text.startswith("[@") and len(text) < 4096 else None


def _link(link: ResourceLink, warn: Callable[[str], None]) -> Text:
    """Return a link as text.

    The model opens it with a tool, so the gate applies and a large file is read only if needed.
    """
    path = _path_or_uri(re.split("[?#]", link.uri)[0])  # an editor names a selection or a symbol after the path
    if missing := os.path.isabs(path) and not os.path.exists(path):
        warn(f"The linked file {path} does not exist.")
    return Text(f"[@{link.name}]({_path_or_uri(link.uri)}){_MISSING if missing else ''}")


async def _embed(resource: ResourceContents) -> Content:
    name, text = _path_or_uri(resource.uri), resource.text
    if text is None:
        try:
            data = binascii.a2b_base64("".join((resource.blob or "").split()), strict_mode=True)
        except ValueError:
            raise Failure("invalid_input", f"{name} cannot be attached: its data is not base64.") from None
        if (kind := media_type(data)) == PDF:
            text = await pdf_text(data, name)
        elif kind or (resource.mime_type or "").startswith("image/"):
            return image_of(data, name)
        elif b"\0" in data:
            raise Failure("invalid_input", f"{name} cannot be attached: it is not text, an image or a PDF.")
        else:
            text = data.decode("utf-8-sig", "replace")
    return Text(f'<attachment from="{name}">\n{text}\n</attachment>')


def _restore(part: Content) -> ContentBlock:
    if isinstance(part, Image):
        return part
    if part.text.startswith("\n") and _looks_like_ours(part.text):
        return Text(part.text[1:])
    if link := _as_link(part.text):
        return ResourceLink(_uri(link[2]), link[1])
    if part.text.startswith("<attachment") and (attachment := re.fullmatch(_ATTACHMENT, part.text)):
        return EmbeddedResource(ResourceContents(_uri(attachment[1]), attachment[2]))
    return part


def _path_or_uri(uri: str) -> str:
    """Return a file's URI as a path, since tools take paths, and any other URI as it is."""
    return system.path_from_uri(unquote(uri.removeprefix("file://"))) if uri.startswith("file:///") else uri


def _uri(location: str) -> str:
    return f"file://{quote(system.path_for_uri(location), safe='/#?=:')}" if os.path.isabs(location) else location
