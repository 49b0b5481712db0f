"""Reads a request to any of the three model APIs into one form, and refuses what the real services refuse."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

Json = dict[str, Any]


class Refused(Exception):
    """A real service would answer 400."""


@dataclass
class Item:
    """One history entry. `kind` is system, user, assistant, reasoning, call or result. A call's text is its name."""

    kind: str
    text: str
    call_id: str = ""
    images: int = 0
    arguments: Json | None = None


def read_history(api: str, body: Json) -> list[Item]:
    try:
        _require(body["model"] and body["stream"] is True, "a model and stream are required")
        _require(body.get("tools") != [], "tools is empty")
        for tool in (each.get("function", each) for each in body.get("tools", ())):
            schema = tool.get("input_schema") or tool.get("parameters") or {}
            _require(not schema.keys() & {"allOf", "anyOf", "oneOf"}, "a schema has a combinator at the top level")
        items = list(_READERS[api](body))
    except (KeyError, TypeError, ValueError) as error:
        raise Refused(f"malformed request: {error!r}") from error
    _check_pairs(items)
    _require(items and items[-1].kind in ("user", "result"), "the last message must be the user's or a tool's")
    return items


def _require(condition: object, complaint: str) -> None:
    if not condition:
        raise Refused(complaint)


def _check_pairs(items: list[Item]) -> None:
    """Each run of calls is followed at once by its results, in the same order."""
    seen: set[str] = set()
    waiting: list[str] = []
    answering = False
    for item in items:
        if item.kind == "result":
            _require(waiting and waiting.pop(0) == item.call_id, f"result {item.call_id!r} is not the next call's")
            answering = bool(waiting)
            continue
        _require(not waiting or not (answering or item.kind in ("user", "system")), f"unanswered calls: {waiting}")
        if item.kind == "call":
            _require(item.call_id not in seen, f"call id {item.call_id!r} is used twice")
            seen.add(item.call_id)
            waiting.append(item.call_id)
    _require(not waiting, f"unanswered calls: {waiting}")


def _said(kind: str, content: str | list[Json], call_id: str = "") -> Item:
    parts = [{"text": content}] if isinstance(content, str) else content
    texts = [part["text"] for part in parts if "text" in part]
    _require(parts and all(text.strip() for text in texts), f"empty {kind} content")
    images = sum("text" not in part and "thinking" not in part for part in parts)
    return Item(kind, "\n".join(texts), call_id, images=images)


def _call(call_id: str, name: str, arguments: object) -> Item:
    _require(all(re.fullmatch(r"[\w-]{1,64}", word, re.ASCII) for word in (call_id, name)), "bad call id or name")
    _require(isinstance(arguments, dict), "a call's arguments must be an object")
    return Item("call", name, call_id, arguments=arguments)


def _chat(body: Json) -> Iterator[Item]:
    previous = None
    for message in body["messages"]:
        role, content = message["role"], message.get("content")
        _require(role != "user" or previous != "user", "roles must alternate")
        _require(role != "system" or previous is None, "the system message must be first")
        _require(message.get("tool_calls") != [], "tool_calls is empty")
        previous = role
        if thought := message.get("reasoning_content") or message.get("reasoning"):
            yield Item("reasoning", thought)
        if role == "tool":
            _require(isinstance(content, str), "a tool message holds only text")
            yield _said("result", content, message["tool_call_id"])
        elif content or "tool_calls" not in message:
            yield _said(role, content or "")
        for call in message.get("tool_calls", ()):
            yield _call(call["id"], call["function"]["name"], json.loads(call["function"]["arguments"]))


def _responses(body: Json) -> Iterator[Item]:
    if "instructions" in body:
        yield _said("system", body["instructions"])
    for item, following in zip(body["input"], [*body["input"][1:], {}], strict=True):
        if item["type"] == "function_call":
            yield _call(item["call_id"], item["name"], json.loads(item["arguments"]))
        elif item["type"] == "custom_tool_call":
            yield _call(item["call_id"], item["name"], {"patch": item["input"]})
        elif item["type"] in ("function_call_output", "custom_tool_call_output"):
            yield _said("result", item["output"], item["call_id"])
        elif item["type"] == "additional_tools":
            _require(item["role"] == "developer" and item["tools"], "additional tools are the developer's")
        elif item["type"] == "reasoning":
            _require(item.get("encrypted_content"), "items are not persisted when store is false")
            _require(following and following.get("role") != "user", "reasoning lacks its following item")
            yield Item("reasoning", "".join(part["text"] for part in item["summary"]))
        else:
            yield _said(item["role"], item["content"])


def _anthropic(body: Json) -> Iterator[Item]:
    _require(body["max_tokens"] > 0, "max_tokens must be positive")
    blocks = [block for message in body["messages"] for block in message["content"]]
    marks = sum("cache_control" in each for each in (*body.get("tools", ()), *body.get("system", ()), *blocks))
    _require(marks <= 4, "at most 4 blocks may have cache_control")
    if "system" in body:
        yield _said("system", body["system"])
    for at, message in enumerate(body["messages"]):
        _require(message["role"] == ("user", "assistant")[at % 2], "roles must alternate, from the user's")
        _require(message["content"], "empty content")
        _require("thinking" not in message["content"][-1]["type"], "the final block cannot be thinking")
        yield from (_anthropic_block(message["role"], block) for block in message["content"])


def _anthropic_block(role: str, block: Json) -> Item:
    if block["type"] == "tool_use":
        return _call(block["id"], block["name"], block["input"])
    if block["type"] == "tool_result":
        result = _said("result", block["content"], block["tool_use_id"])
        _require(not (block.get("is_error") and result.images), "an error result holds only text")
        return result
    if "thinking" in block["type"]:
        _require(block.get("signature") or block.get("data"), "Invalid `signature` in `thinking` block")
        return Item("reasoning", block.get("thinking", ""))
    return _said(role, [block])


_READERS = {"openai-chat": _chat, "openai-responses": _responses, "anthropic": _anthropic}
