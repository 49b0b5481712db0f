"""A scripted reply, and the events in which each of the three model APIs would stream it."""

import itertools
import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

Json = dict[str, Any]

SIGNATURE = "c2lnbmVk"  # stands for a thought's signature or ciphertext
_ids = itertools.count(1)


@dataclass
class Reply:
    chunks: list[str] = field(default_factory=list)  # with an error status, its message
    calls: list[tuple[str, Json | str]] = field(default_factory=list)  # arguments that are a string go as they are
    pause: float = 0.0  # seconds between events
    status: int = 200
    headers: dict[str, str] = field(default_factory=dict)
    raw: Any = None  # an iterable of bytes, sent in place of the body
    thought: str = ""
    usage: tuple[int, int] = (100, 10)  # all input tokens, output tokens
    cached: int = 0  # how many of the input tokens were read from the cache
    stop: str = "completed"  # or max_tokens, refusal
    signature: str = SIGNATURE
    drop: bool = False  # hang up in place of ending the body


def sse(data: Json | str, event: str = "") -> bytes:
    head = f"event: {event}\n" if event else ""
    return f"{head}data: {data if isinstance(data, str) else json.dumps(data)}\n\n".encode()


def event(kind: str, **fields: Any) -> bytes:
    return sse({"type": kind, **fields}, kind)


def chat_chunk(delta: Json, finish: str | None = None) -> bytes:
    return _chat_frame(choices=[{"index": 0, "delta": delta, "finish_reason": finish}])


def _chat_frame(**fields: Any) -> bytes:
    return sse({"id": "c", "object": "chat.completion.chunk", "created": 1, "model": "fake", **fields})


def _each(chunks: list[str], frame: Callable[[str], bytes]) -> Iterator[bytes]:
    """Equal chunks are encoded once, so that a benchmark times the client and not us."""
    return map({text: frame(text) for text in set(chunks)}.__getitem__, chunks)


def _calls(reply: Reply) -> Iterator[tuple[str, str, list[str]]]:
    """Each call's id, name and arguments, those in two pieces."""
    for name, arguments in reply.calls:
        text = arguments if isinstance(arguments, str) else json.dumps(arguments)
        yield f"call_{next(_ids)}", name, [text[: len(text) // 2], text[len(text) // 2 :]]


def _chat(reply: Reply) -> Iterator[bytes]:
    yield chat_chunk({"role": "assistant", "content": ""})
    if reply.thought:
        yield chat_chunk({"reasoning_content": reply.thought})
    yield from _each(reply.chunks, lambda text: chat_chunk({"content": text}))
    for index, (call_id, name, pieces) in enumerate(_calls(reply)):
        function = {"name": name, "arguments": ""}
        yield chat_chunk({"tool_calls": [{"index": index, "id": call_id, "type": "function", "function": function}]})
        for piece in pieces:
            yield chat_chunk({"tool_calls": [{"index": index, "function": {"arguments": piece}}]})
    usual = "tool_calls" if reply.calls else "stop"
    yield chat_chunk({}, {"max_tokens": "length", "refusal": "content_filter"}.get(reply.stop, usual))
    sent, written = reply.usage
    usage = {"prompt_tokens": sent, "completion_tokens": written, "total_tokens": sent + written}
    yield _chat_frame(choices=[], usage={**usage, "prompt_tokens_details": {"cached_tokens": reply.cached}})
    yield sse("[DONE]")


def _responses(reply: Reply) -> Iterator[bytes]:
    output: list[Json] = []

    def step(kind: str, **fields: Any) -> bytes:
        return event(f"response.{kind}", sequence_number=0, **fields)

    def item(start: Json, end: Json, kind: str, pieces: list[str], **where: Any) -> Iterator[bytes]:
        start, index = {"id": f"item_{next(_ids)}", **start}, len(output)
        yield step("output_item.added", output_index=index, item={**start, "status": "in_progress"})
        yield from _each(pieces, lambda text: step(kind, item_id=start["id"], output_index=index, delta=text, **where))
        output.append({**start, **end, "status": "completed"})
        yield step("output_item.done", output_index=index, item=output[-1])

    response = {"id": f"resp_{next(_ids)}", "object": "response", "created_at": 1, "model": "fake", "output": []}
    response |= {"parallel_tool_calls": True, "tool_choice": "auto", "tools": []}
    yield step("created", response={**response, "status": "in_progress"})
    if reply.thought or reply.signature != SIGNATURE:
        end = {"summary": [{"type": "summary_text", "text": reply.thought}], "encrypted_content": reply.signature}
        start = {"type": "reasoning", "summary": []}
        yield from item(start, end, "reasoning_summary_text.delta", [reply.thought], summary_index=0)
    if reply.chunks:
        end = {"content": [{"type": "output_text", "text": "".join(reply.chunks), "annotations": []}]}
        start = {"type": "message", "role": "assistant", "content": []}
        yield from item(start, end, "output_text.delta", reply.chunks, content_index=0, logprobs=[])
    for call_id, name, pieces in _calls(reply):
        if name == "apply_patch":  # a freeform tool
            text = json.loads("".join(pieces))["patch"]
            start = {"type": "custom_tool_call", "call_id": call_id, "name": name, "input": ""}
            yield from item(start, {"input": text}, "custom_tool_call_input.delta", [text])
            continue
        start = {"type": "function_call", "call_id": call_id, "name": name, "arguments": ""}
        yield from item(start, {"arguments": "".join(pieces)}, "function_call_arguments.delta", pieces)
    sent, written = reply.usage
    response["usage"] = {
        "input_tokens": sent,
        "input_tokens_details": {"cached_tokens": reply.cached, "cache_write_tokens": 0},
        "output_tokens": written,
        "output_tokens_details": {"reasoning_tokens": 0},
        "total_tokens": sent + written,
    }
    reason = {"max_tokens": "max_output_tokens", "refusal": "content_filter"}.get(reply.stop)
    status = "incomplete" if reason else "completed"
    response |= {"status": status, "output": output, "incomplete_details": reason and {"reason": reason}}
    yield step(status, response=response)


def _anthropic(reply: Reply) -> Iterator[bytes]:
    indexes = itertools.count()

    def block(start: Json, *deltas: tuple[str, str, list[str]]) -> Iterator[bytes]:
        index = next(indexes)
        yield event("content_block_start", index=index, content_block=start)
        for kind, name, pieces in deltas:
            yield from _each(
                pieces,
                lambda text, k=kind, n=name: event("content_block_delta", index=index, delta={"type": k, n: text}),
            )
        yield event("content_block_stop", index=index)

    sent, written = reply.usage
    usage = {"input_tokens": sent - reply.cached, "cache_read_input_tokens": reply.cached, "output_tokens": 1}
    message = {"id": f"msg_{next(_ids)}", "type": "message", "role": "assistant", "model": "fake", "content": []}
    yield event("message_start", message={**message, "usage": usage})
    if reply.thought or reply.signature != SIGNATURE:
        deltas = ("thinking_delta", "thinking", [reply.thought]), ("signature_delta", "signature", [reply.signature])
        yield from block({"type": "thinking", "thinking": "", "signature": ""}, *deltas)
    if reply.chunks:
        yield from block({"type": "text", "text": ""}, ("text_delta", "text", reply.chunks))
    for call_id, name, pieces in _calls(reply):
        start = {"type": "tool_use", "id": call_id, "name": name, "input": {}}
        yield from block(start, ("input_json_delta", "partial_json", pieces))
    stop = reply.stop if reply.stop != "completed" else "tool_use" if reply.calls else "end_turn"
    yield event("message_delta", delta={"stop_reason": stop}, usage={"output_tokens": written})
    yield event("message_stop")


STREAMS = {"openai-chat": _chat, "openai-responses": _responses, "anthropic": _anthropic}
