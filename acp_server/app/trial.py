"""The short real conversation of `acp-server doctor --thorough`, which shows what no mock of a provider can."""

import base64
import io
import os
import tempfile
from collections.abc import Awaitable, Callable
from contextlib import aclosing

import anyio
from msgspec.structs import replace
lazy from PIL import Image as Pillow

from acp_protocol.values import progress
from acp_protocol.values.messages import Content, Image, Text, Usage
from acp_runtime import Client, Failure, Runtime, Session
from acp_runtime.core.services import Services
from acp_server.app.assembly import Assembly, assemble
from acp_server.app.client import ClientSetup
from acp_server.app.diagnosis import TENANT, Finding
from acp_server.app.provisioning import Provisioner
from acp_server.settings.sources import Flags

_EXPECTED_USAGE = Usage(input_tokens=40_000, output_tokens=3000)  # of five requests, as if none were cached
_MAX_STEPS = 4
_FILES = {"first.txt": "1871", "second.txt": "2356"}
_SUM = str(sum(map(int, _FILES.values())))
_ADD = "Read first.txt and second.txt, both at once. Think, and then answer with only the sum of their numbers."
# No provider caches a prompt of under 1,000 to 4,000 tokens.
_PADDING = "Ignore this list. " + " ".join(f"Item {number} is filler." for number in range(500))


class _Recorder:
    """A progress sink that keeps every event."""

    def __init__(self) -> None:
        self._events: list[progress.ProgressEvent] = []

    def emit(self, session_id: str, event: progress.ProgressEvent) -> None:
        self._events.append(event)

    async def drain(self) -> None: ...

    def of[E](self, kind: type[E]) -> list[E]:
        return [event for event in self._events if isinstance(event, kind)]

    def most_calls_in_a_reply(self) -> int:
        marks = "".join({progress.ModelCalled: " ", progress.ToolCall: "x"}.get(type(e), "") for e in self._events)
        return max(map(len, marks.split()), default=0)


async def try_conversation(flags: Flags, agree: Callable[[str], bool]) -> list[Finding]:
    """Talk to the default model in a scratch folder, and return a finding for each part.

    `agree` is told what it will cost, and may decline. No hook or MCP server runs, and the session is deleted.
    """
    recorder = _Recorder()
    async with assemble(flags) as assembly:
        services = _services(assembly, recorder)
        if not (model := services.default_model) or model.startswith("host/"):
            return []
        await services.prices.learn(model)
        cost = services.prices.charge(model, _EXPECTED_USAGE).cost_usd
        price = "nothing" if cost is None else f"about ${max(cost, 0.01):.2f}, or less with caching"
        if not agree(f"A conversation of five requests with {model} will cost {price}."):
            return []
        runtime = Runtime(services.store, Client(recorder, lambda _: lambda: services), assembly.tasks)
        with tempfile.TemporaryDirectory() as folder:
            for name, text in _FILES.items():
                await anyio.Path(folder, name).write_text(text)
            async with aclosing(runtime):
                session = await runtime.create(
                    folder, mode="plan", effort="medium", extra_prompt=_PADDING, max_steps=_MAX_STEPS, max_depth=0
                )
                try:
                    findings = await _Conversation(session, recorder).run()
                finally:
                    with anyio.CancelScope(shield=True):
                        await runtime.delete(session.id)
        used = sum((call.usage for call in recorder.of(progress.ModelCalled)), Usage())
        spent = services.prices.charge(model, used).cost_usd
        tokens = f"{used.input_tokens:,} tokens in and {used.output_tokens:,} out"
        findings.append(Finding("cost", tokens if spent is None else f"{tokens}, about ${spent:.3f}", "ok"))
    return findings


def _services(assembly: Assembly, recorder: _Recorder) -> Services:
    client = ClientSetup(recorder, {}, assembly.tenant(None))
    provisioner = Provisioner(assembly.settings_owner, client, assembly.open_store(TENANT), assembly.owned)
    services = provisioner.services_for(os.getcwd())()
    host = replace(services.host, memory=None, experience=None)
    return replace(services, host=host, hooks=None, open_mcp_servers=lambda *_: None, notices=())


class _Conversation:
    """A refusal by the provider is a failure. A poor answer is a warning, since a weak model may be the cause."""

    def __init__(self, session: Session, recorder: _Recorder) -> None:
        self._session, self._recorder = session, recorder

    async def run(self) -> list[Finding]:
        calls = await _attempt("calls", self._calls)
        if calls.verdict == "FAIL":
            return [calls]
        findings = [calls, self._reasoning(), await _attempt("image", self._image)]
        findings += [await _attempt("summary", self._summary), self._cache()]
        notices = dict.fromkeys(notice.message for notice in self._recorder.of(progress.Notice))
        return findings + [Finding("notice", notice, "warn") for notice in notices]

    async def _calls(self) -> tuple[bool, str]:
        answer = await self._ask(Text(_ADD))
        if _SUM not in answer.replace(",", ""):
            return False, f"it did not read the two files and add their numbers: {answer[:200]!r}"
        if self._recorder.most_calls_in_a_reply() < len(_FILES):
            return False, "tool calls work, but it made them one at a time"
        return True, "it made two calls at once, and used their results"

    def _reasoning(self) -> Finding:
        if self._recorder.of(progress.Thought):
            return Finding("reasoning", "its thoughts arrive, and the next request was accepted", "ok")
        return Finding("reasoning", "no thoughts arrived: it may not reason, or had no need to", "warn")

    async def _image(self) -> tuple[bool, str]:
        Pillow.new("RGB", (200, 200), "red").save(png := io.BytesIO(), "PNG")
        image = Image(base64.b64encode(png.getvalue()).decode(), "image/png")
        answer = await self._ask(Text("What colour is this image? Answer with one English word."), image)
        if "red" in answer.lower().replace(".", " ").replace("*", " ").split():
            return True, "it saw the image"
        return False, f"it did not see that the image is red: {answer[:200]!r}"

    async def _summary(self) -> tuple[bool, str]:
        await self._session.compact()
        if not any(event.status == "completed" for event in self._recorder.of(progress.Compaction)):
            return False, "the conversation was too short to summarise"
        answer = await self._ask(Text("Without any tool: what was the sum? Answer with only the number."))
        if _SUM in answer.replace(",", ""):
            return True, "it wrote a summary, and went on from it"
        return False, f"it wrote a summary, but then did not know the sum: {answer[:200]!r}"

    def _cache(self) -> Finding:
        if cached := sum(call.usage.cache_read_tokens for call in self._recorder.of(progress.ModelCalled)):
            return Finding("cache", f"{cached:,} tokens were read from the provider's cache", "ok")
        return Finding("cache", "the provider reported no cache hit, so each request may pay for all its input", "warn")

    async def _ask(self, *content: Content) -> str:
        result = await (await self._session.prompt(content)).result()
        if result.error:
            raise Failure("model_rejected", result.error.message)
        return result.text


async def _attempt(part: str, step: Callable[[], Awaitable[tuple[bool, str]]]) -> Finding:
    try:
        went_well, text = await step()
    except Failure as failure:
        return Finding(part, failure.message, "FAIL")
    return Finding(part, text, "ok" if went_well else "warn")
