"""Our real model clients, pointed at a fake model."""

from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager
from typing import Any

from acp_protocol.values.capabilities import Completion
from acp_protocol.values.messages import Image, Message, Text, UserMessage
from acp_protocol.values.tools import ToolSpec
from acp_runtime.models.catalog import ModelCatalog
from acp_runtime.models.providers import Network, Provider
from acp_runtime.ports.model import Entry, ModelError, ModelRequest
from support.model import Model, Reply, in_order

NAME = "lab/org/m1"
KEY = "sk-0123456789abcdef"
READ = ToolSpec("read_file", "Read a file", {"type": "object", "properties": {"path": {"type": "string"}}})
PNG = Image("aW1hZ2U=", "image/png")
DIRECT = Network()


def user(text: str) -> UserMessage:
    return UserMessage((Text(text),))


class Heard:
    """A listener that, like a user, forgets what a failed attempt said."""

    def __init__(self) -> None:
        self.said = self.thoughts = ""
        self.retries: list[str] = []
        self.notices: list[str] = []

    def text(self, piece: str) -> None:
        self.said += piece

    def thought(self, piece: str) -> None:
        self.thoughts += piece

    def notice(self, message: str) -> None:
        self.notices.append(message)

    def expect_call(self) -> None:
        pass

    def call(self, parts, use) -> None:
        pass

    def retrying(self, why: str) -> None:
        self.said = self.thoughts = ""
        self.retries.append(why)

    async def drain(self) -> None:
        pass


class Client:
    def __init__(self, catalog: ModelCatalog, name: str) -> None:
        self.catalog = catalog
        self.model = catalog.open(name)
        self.heard = Heard()

    async def ask(
        self, *history: Message | Entry, system: str = "Be brief.", tools: tuple = (READ,), effort: Any = None
    ) -> Completion:
        entries = [each if isinstance(each, Entry) else Entry(each) for each in history or [user("hi")]]
        return await self.model.complete(ModelRequest("s1", "main", system, tools, entries, effort), self.heard)

    async def failure(self, *history: Message) -> ModelError:
        try:
            completion = await self.ask(*history)
        except ModelError as error:
            return error
        raise AssertionError(f"answered {completion}")


@asynccontextmanager
async def client_of(
    url: str, api: str = "openai-chat", network: Network = DIRECT, name: str = NAME, **fields: Any
) -> AsyncIterator[Client]:
    fields = {"api_key_env": "LAB_KEY", "retry_delay_s": 0, "max_retries": 3, **fields}
    provider = Provider(name="lab", api=api, base_url=url, **fields)
    async with aclosing(ModelCatalog({"lab": provider}, {"lab": KEY}, network)) as catalog:
        yield Client(catalog, name)


@asynccontextmanager
async def serving(api: str, *replies: Reply, **fields: Any) -> AsyncIterator[tuple[Client, Model]]:
    with Model(in_order(*replies)) as server:
        async with client_of(server.url, api, **fields) as client:
            yield client, server
