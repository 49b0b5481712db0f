"""OpenTelemetry spans, as a collector on loopback receives them."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.trace.v1.trace_pb2 import Span, Status

from support.host import Host
from support.model import Reply, call, say

TRACE, PARENT = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"
META = {"traceparent": f"00-{TRACE}-{PARENT}-01"}


class Receiver(BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.bodies.append(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.answering.wait()
        self.send_response(200)
        self.send_header("Content-Length", "0")
        self.end_headers()

    def log_message(self, *_):
        pass


class Collector(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Receiver)
        self.bodies = []
        self.answering = threading.Event()
        self.answering.set()

    @property
    def resources(self):
        return [each for body in self.bodies for each in ExportTraceServiceRequest.FromString(body).resource_spans]

    @property
    def spans(self):
        spans = (span for each in self.resources for scope in each.scope_spans for span in scope.spans)
        return sorted(spans, key=lambda span: span.start_time_unix_nano)

    def below(self, parent_id):
        return [(span.name, self.below(span.span_id)) for span in self.spans if span.parent_span_id == parent_id]


def attributes(holder):
    return {each.key: getattr(each.value, each.value.WhichOneof("value")) for each in holder.attributes}


@pytest.fixture
def collector(rig):
    with Collector() as collector:
        threading.Thread(target=collector.serve_forever, args=(0.005,), daemon=True).start()
        rig.env["OTEL_EXPORTER_OTLP_ENDPOINT"] = f"http://127.0.0.1:{collector.server_port}"
        rig.configure("[telemetry]\notel = true\n")
        yield collector
        collector.answering.set()
        collector.shutdown()


def open_sdk_session(rig):
    host = rig.spawn(kind=Host)
    host.ask("initialize", sdkVersion=1)
    return host, host.ask("session/create", cwd=str(rig.work))["sessionId"]


def test_an_editors_prompt_continues_its_trace(rig, collector):
    agent, session = rig.open()
    agent.ask("session/prompt", sessionId=session, prompt=[{"type": "text", "text": "go"}], _meta=META)
    agent.close()
    assert collector.below(bytes.fromhex(PARENT)) == [("invoke_agent general", [("chat test", [])])]


def test_spans_nest_below_the_callers_and_hold_no_content(rig, collector):
    host, session = open_sdk_session(rig)
    delegate = call("subagent", prompt="private task", agent="explorer")
    rig.steps = [delegate, call("read_file", path="private.txt"), say("private report")]
    host.turn(session, "private words", _meta=META)
    host.close()
    chat = "chat test", []
    child = "invoke_agent explorer", [chat, ("execute_tool read_file", []), chat]
    tree = "invoke_agent general", [chat, ("execute_tool subagent", [child]), chat]
    assert collector.below(bytes.fromhex(PARENT)) == [tree]
    assert {span.trace_id.hex() for span in collector.spans} == {TRACE}
    turn, first_chat, *_, read, _, _ = collector.spans
    assert first_chat.kind == Span.SPAN_KIND_CLIENT
    assert attributes(first_chat) == {
        "gen_ai.operation.name": "chat",
        "gen_ai.conversation.id": session,
        "gen_ai.provider.name": "lab",
        "gen_ai.request.model": "test",
        "gen_ai.usage.input_tokens": 100,
        "gen_ai.usage.output_tokens": 10,
        "gen_ai.usage.cache_read.input_tokens": 0,
        "gen_ai.usage.cache_creation.input_tokens": 0,
    }
    assert attributes(turn)["gen_ai.usage.input_tokens"] == 400
    assert (read.status.code, attributes(read)["error.type"]) == (Status.STATUS_CODE_ERROR, "failure")
    assert attributes(collector.resources[0].resource)["service.name"] == "acp-server"
    assert b"private" not in b"".join(collector.bodies)


def test_each_sdk_turn_has_its_own_parent_and_its_failure(rig, collector):
    rig.env["OTEL_SERVICE_NAME"] = "reviewer"
    host, session = open_sdk_session(rig)
    host.turn(session, _meta=META)
    rig.steps = [Reply(["no"], status=400)]
    reason = host.turn(session, _meta={"traceparent": "rubbish"})["error"]["reason"]
    host.close()
    assert collector.below(bytes.fromhex(PARENT)) == collector.below(b"") != []
    assert [attributes(span).get("error.type") for span in collector.spans] == [None, None, reason, reason]
    assert attributes(collector.resources[0].resource)["service.name"] == "reviewer"


def test_a_collector_that_hangs_does_not_hold_up_the_exit(rig, collector):
    rig.env["OTEL_EXPORTER_OTLP_TIMEOUT"] = "600"
    collector.answering.clear()
    assert rig.command("run", "hi").returncode == 0
    assert collector.spans


def test_it_is_off_unless_it_is_set(rig, collector):
    rig.configure()
    assert (rig.command("run", "hi").returncode, collector.bodies) == (0, [])


def test_a_missing_extra_is_an_error_with_the_remedy(rig, collector):
    rig.env["PYTHONPATH"] = str(rig.file("hidden/opentelemetry.py", "raise ImportError").parent)
    finished = rig.command("run", "hi")
    assert (finished.returncode, "'.[otel]'" in finished.stderr) == (1, True)
