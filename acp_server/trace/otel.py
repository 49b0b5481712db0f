"""Progress as OpenTelemetry spans, after the GenAI semantic conventions. They hold names and counts, never content."""

import threading
import time
from typing import assert_never

import anyio.to_thread

from acp_protocol.values import progress
from acp_protocol.values.messages import Usage
from acp_runtime.base.errors import Failure, MissingExtra
from acp_server import __version__

try:
    from opentelemetry.context import Context
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
    from opentelemetry.sdk.resources import SERVICE_NAME, SERVICE_VERSION, OTELResourceDetector, Resource
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor
    from opentelemetry.trace import Span, SpanKind, StatusCode, set_span_in_context
    from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator
except ImportError as error:
    raise MissingExtra("`telemetry.otel`", "otel", error) from None

FLUSH_S = 2
_PROVIDER_NAMES = {"gemini": "gcp.gemini"}  # where the conventions' name is not ours
_MAX_NAME_CHARS = 100  # a model may call a tool anything


def open_provider() -> TracerProvider:
    ours = Resource.create({SERVICE_NAME: "acp-server", SERVICE_VERSION: __version__})
    try:
        provider = TracerProvider(resource=ours.merge(OTELResourceDetector().detect()), shutdown_on_exit=False)
        provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
    except ValueError as error:
        raise Failure("invalid_settings", f"an OTEL_ variable has a value that cannot be used: {error}") from None
    return provider


class Telemetry:
    """A progress sink that turns events into spans."""

    def __init__(self) -> None:
        self._provider = open_provider()
        self._tracer = self._provider.get_tracer("acp-server", __version__)
        self._turns: dict[str, Span] = {}  # by session
        self._calls: dict[tuple[str, str], Span] = {}  # by session and call
        self._delegators: dict[str, Span | None] = {}  # by subagent

    def emit(self, session_id: str, event: progress.ProgressEvent) -> None:
        turn = self._turns.get(session_id) if event.run else None
        match event:
            case progress.Started():
                self._turns[session_id] = self._start_turn(session_id, event)
            case progress.ModelCalled():
                self._record_chat(session_id, event, turn)
            case progress.ToolCall():
                parent = self._calls.get((session_id, event.parent or ""), turn)
                self._calls[session_id, event.call] = self._start_call(session_id, event, parent)
            case progress.ToolCallFinished() if call := self._calls.pop((session_id, event.call), None):
                _fail(call, None if event.success else event.outcome)
                call.end()
            case progress.SubagentStarted():
                self._delegators[event.subagent] = self._calls.get((session_id, event.call or ""), turn)
            case progress.SubagentFinished():
                self._delegators.pop(event.subagent, None)
            case progress.Error() if turn:
                _fail(turn, event.reason)
            case progress.Finished() if turn:
                turn.set_attributes({"gen_ai.response.finish_reasons": [event.stop_reason], **_counts(event.usage)})
                self._turns.pop(session_id).end()
            case (
                progress.Input()
                | progress.Token()
                | progress.Thought()
                | progress.ToolCallRunning()
                | progress.ToolOutput()
                | progress.ToolCallFinished()
                | progress.JobStarted()
                | progress.JobOutput()
                | progress.JobFinished()
                | progress.Compaction()
                | progress.PlanUpdated()
                | progress.ContextUsed()
                | progress.Configured()
                | progress.Titled()
                | progress.CommandsChanged()
                | progress.Notice()
                | progress.Error()
                | progress.Finished()
                | progress.Voided()
            ):
                pass
            case _:
                assert_never(event)

    async def drain(self) -> None:
        """Do nothing: the exporter has its own thread, and drops what it cannot keep."""

    async def aclose(self) -> None:
        """Send what is left. A collector that does not answer cannot keep the process from ending."""
        flush = threading.Thread(target=self._provider.shutdown, daemon=True)
        flush.start()
        await anyio.to_thread.run_sync(flush.join, FLUSH_S)

    def _start_turn(self, session_id: str, event: progress.Started) -> Span:
        carrier = {"traceparent": event.traceparent} if event.traceparent else {}
        parent = TraceContextTextMapPropagator().extract(carrier, _below(self._delegators.get(session_id)))
        attributes = {**_operation("invoke_agent", session_id), "gen_ai.agent.name": event.agent}
        return self._tracer.start_span(f"invoke_agent {event.agent}", parent, attributes=attributes)

    def _start_call(self, session_id: str, event: progress.ToolCall, parent: Span | None) -> Span:
        name = event.tool[:_MAX_NAME_CHARS]
        tool = {"gen_ai.tool.name": name, "gen_ai.tool.call.id": event.call, "gen_ai.tool.type": "function"}
        attributes = _operation("execute_tool", session_id) | tool
        return self._tracer.start_span(f"execute_tool {name}", _below(parent), attributes=attributes)

    def _record_chat(self, session_id: str, event: progress.ModelCalled, turn: Span | None) -> None:
        provider, _, model = event.model.partition("/")
        asked = {"gen_ai.provider.name": _PROVIDER_NAMES.get(provider, provider), "gen_ai.request.model": model}
        attributes: dict[str, str | int] = {**_operation("chat", session_id), **asked, **_counts(event.usage)}
        began = time.time_ns() - round(event.seconds * 1e9)
        chat = self._tracer.start_span(f"chat {model}", _below(turn), SpanKind.CLIENT, attributes, start_time=began)
        _fail(chat, event.error)
        chat.end()


def _below(parent: Span | None) -> Context:
    return set_span_in_context(parent, Context()) if parent else Context()


def _operation(name: str, session_id: str) -> dict[str, str]:
    return {"gen_ai.operation.name": name, "gen_ai.conversation.id": session_id}


def _counts(usage: Usage) -> dict[str, int]:
    counts = {
        "gen_ai.usage.input_tokens": usage.input_tokens,
        "gen_ai.usage.output_tokens": usage.output_tokens,
        "gen_ai.usage.cache_read.input_tokens": usage.cache_read_tokens,
        "gen_ai.usage.cache_creation.input_tokens": usage.cache_write_tokens,
    }
    return counts if usage.total else {}


def _fail(span: Span, reason: str | None) -> None:
    if reason:
        span.set_attribute("error.type", reason)
        span.set_status(StatusCode.ERROR)
