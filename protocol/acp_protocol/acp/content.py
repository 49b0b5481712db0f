"""The shapes that both versions of ACP, and the SDK protocol, share."""

from acp_protocol.values.base import Value
from acp_protocol.values.messages import Image, Text


class ResourceLink(Value, frozen=True, tag="resource_link"):
    """A link to a file, which the model opens if it needs to."""

    uri: str
    name: str


class ResourceContents(Value, frozen=True):
    """An attachment's content: `text`, or `blob` in base64."""

    uri: str
    text: str | None = None
    blob: str | None = None
    mime_type: str | None = None


class EmbeddedResource(Value, frozen=True, tag="resource"):
    """An attachment that comes with its content."""

    resource: ResourceContents


ContentBlock = Text | Image | ResourceLink | EmbeddedResource


class Variable(Value, frozen=True):
    """An environment variable or a header."""

    name: str
    value: str


class McpServer(Value, frozen=True):
    """A program to start, with `command`, or a service to reach, with `url`."""

    name: str
    type: str | None = None
    command: str | None = None
    args: tuple[str, ...] = ()
    env: tuple[Variable, ...] = ()
    url: str | None = None
    headers: tuple[Variable, ...] = ()
