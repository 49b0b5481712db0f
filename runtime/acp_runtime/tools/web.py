"""web_fetch: a page, a PDF or an image from the web."""

from __future__ import annotations  # or making a struct would load the modules of its fields' types

from collections.abc import Callable
from typing import Annotated

from msgspec import Meta, Struct

from acp_protocol.values.tools import Access, ToolView
from acp_runtime.base.output import one_line
from acp_runtime.ports.tool import Action, Tool, ToolContext
from acp_runtime.toolkit.typed import TypedTool
from acp_runtime.tools.fetching import MAX_URL_CHARS, Address, fetch
lazy from acp_runtime.models.http import HttpClient


class FetchArguments(Struct):
    url: Annotated[str, Meta(max_length=MAX_URL_CHARS)]
    offset: Annotated[int, Meta(ge=1, description="First page of a PDF")] = 1


def web_fetch(open_http: Callable[[], HttpClient]) -> Tool:
    """Return the tool. It calls `open_http` at each fetch, so that libcurl loads late, and never closes the client."""

    def prepare(arguments: FetchArguments, _: ToolContext) -> Action:
        address = Address.parse(arguments.url)
        view = ToolView(f"Fetch {one_line(address.url)}", "fetch")
        return Action(
            view,
            Access("network", address.host),
            lambda: fetch(open_http(), address, arguments.offset),
            full_title=f"Fetch {address.url}",
        )

    description = "Get a web page as Markdown, or the text, PDF or image at a URL."
    return TypedTool("web_fetch", description, FetchArguments, prepare, parallel=True)
