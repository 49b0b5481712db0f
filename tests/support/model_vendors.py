"""The rules that hosted models add to their API's. The test model follows them when it is given such a model's name."""

import base64
import hashlib
import io
import json
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

lazy from PIL import Image

from support.model_history import Json, Refused
from support.model_streams import SIGNATURE, Reply

_EFFORTS = {
    "claude-haiku-4-5": (),
    "claude-opus-4-5": ("low", "medium", "high"),
    "claude-sonnet-4-6": ("low", "medium", "high", "max"),
    "gpt-4o": (),
    "gpt-5": ("low", "medium", "high"),
}
_WITHOUT_THINKING = "claude-haiku-4-5", "claude-opus-4-5", "gpt-4o"
_GEMINI_KEYWORDS = {
    *("type", "description", "default", "nullable", "enum", "properties", "required", "items", "anyOf"),
    *("minimum", "maximum", "pattern", "minLength", "maxLength", "minItems", "maxItems"),
}
_STRICT_KEYWORDS = {"type", "description", "enum", "properties", "required", "items", "anyOf", "additionalProperties"}


def check_vendor_rules(api: str, body: Json) -> None:
    """Raise `Refused`, in the vendor's words where they are known."""
    model = body["model"]
    if model.startswith("claude-") and api == "anthropic":
        _check_claude(body)
    elif model.startswith("gpt-") and api == "openai-responses":
        _check_gpt(body)
    elif model.startswith("gemini-") and api == "openai-chat":
        _check_gemini(body)


def as_the_vendor_sends(reply: Reply, api: str, body: Json) -> Reply:
    """Return the reply with its thought bound to the request, and hidden unless the request asks for it."""
    if not (reply.thought and body["model"].startswith(("claude-", "gpt-"))) or api == "openai-chat":
        return reply
    asked = body.get("thinking", {}).get("display") == "summarized" or body.get("reasoning", {}).get("summary")
    signature = _signature(body, body.get("messages") or body["input"])
    return replace(reply, thought=reply.thought if asked else "", signature=signature)


def _signature(body: Json, before: list[Json]) -> str:
    prefix = json.dumps([body.get("system"), body.get("instructions"), body.get("tools"), before])
    unmarked = re.sub(r', "cache_control": \{[^}]*\}', "", prefix)
    return SIGNATURE + hashlib.sha256(unmarked.encode()).hexdigest()[:16]


def _check_claude(body: Json) -> None:
    model, config = body["model"], body.get("output_config", {})
    if body.get("thinking", {}).get("type") == "adaptive" and model in _WITHOUT_THINKING:
        raise Refused("adaptive thinking is not supported on this model")
    if (effort := config.get("effort")) and effort not in _EFFORTS.get(model, [effort]):
        raise Refused(f"This model does not support effort level '{effort}'.")
    if "format" in config:
        _check_strict(config["format"]["schema"], "output_config.format.schema", all_required=False)
    for at, message in enumerate(body["messages"]):
        signatures = {block["signature"] for block in message["content"] if block["type"] == "thinking"}
        if signatures - {_signature(body, body["messages"][:at])}:
            bound = "The block is bound to a different conversation."
            raise Refused(f"messages.{at}.content.0: Invalid `signature` in `thinking` block. {bound}")
    _check_images(body)


def _check_images(body: Json) -> None:
    blocks = [block for message in body["messages"] for block in message["content"]]
    blocks += [inner for block in blocks if block["type"] == "tool_result" for inner in block["content"]]
    images = [block["source"]["data"] for block in blocks if block["type"] == "image"]
    for data in images:
        if len(data) > 5 << 20:
            raise Refused(f"image exceeds 5 MB maximum: {len(data)} bytes > 5242880 bytes")
        try:
            size = Image.open(io.BytesIO(base64.b64decode(data))).size
        except OSError:
            raise Refused("Could not process image") from None
        if max(size) > (2000 if len(images) > 20 else 8000):
            raise Refused("At least one of the image dimensions exceed max allowed size")


def _check_gpt(body: Json) -> None:
    model, reasoning = body["model"], body.get("reasoning", {})
    if model in _WITHOUT_THINKING and (reasoning or body.get("include")):
        raise Refused("Unsupported parameter: 'reasoning' is not supported with this model.")
    if (effort := reasoning.get("effort")) and effort not in _EFFORTS.get(model, [effort]):
        raise Refused(f"Unsupported value: '{effort}' is not supported with the '{model}' model.")
    if (output_format := body.get("text", {}).get("format", {})).get("strict"):
        _check_strict(output_format["schema"], "Invalid schema for response_format", all_required=True)
    has_reasoning = False
    for at, item in enumerate(body["input"]):
        if item["type"] == "reasoning":
            has_reasoning = True
            if item["encrypted_content"] != _signature(body, body["input"][:at]):
                raise Refused("invalid_encrypted_content")
        elif "id" in item and not has_reasoning:
            raise Refused(f"Item '{item['id']}' was provided without its required 'reasoning' item.")
        elif "id" not in item:
            has_reasoning = False


def _nodes(schema: Json) -> Iterator[Json]:
    yield schema
    inner: list[Any] = [*schema.get("properties", {}).values(), *schema.get("anyOf", ())]
    for each in [*inner, schema["items"]] if "items" in schema else inner:
        yield from _nodes(each)


def _check_strict(schema: Json, where: str, *, all_required: bool) -> None:
    for node in _nodes(schema):
        if unknown := node.keys() - _STRICT_KEYWORDS:
            raise Refused(f"{where}: {min(unknown)} is not supported")
        if node.get("type") == "object" and node.get("additionalProperties") is not False:
            raise Refused(f"{where}: 'additionalProperties' must be false")
        if all_required and set(node.get("required", ())) != set(node.get("properties", ())):
            raise Refused(f"{where}: 'required' must include every key in properties")


def _check_gemini(body: Json) -> None:
    if "reasoning_effort" in body and "thinking_config" in body.get("extra_body", {}).get("google", {}):
        raise Refused("Expected one of either `reasoning_effort` or custom `thinking_config`; found both.")
    for tool in body.get("tools", ()):
        check_gemini_schema(tool["function"]["parameters"])


def check_gemini_schema(schema: Json) -> None:
    for node in _nodes(schema):
        if unknown := node.keys() - _GEMINI_KEYWORDS:
            raise Refused(f'Invalid JSON payload received. Unknown name "{min(unknown)}": Cannot find field.')
        if "anyOf" in node and len(node) > 1:
            raise Refused("when using any_of, it must be the only field set")
        if "anyOf" not in node and not isinstance(node.get("type"), str):
            raise Refused("type: must be specified when not using one_of, any_of or all_of fields")
        if node.get("type") == "array" and "items" not in node:
            raise Refused("items: missing field")
        if not all(isinstance(value, str) for value in node.get("enum", ())):
            raise Refused("Invalid value at 'enum[0]' (TYPE_STRING)")
        if "" in node.get("enum", ()):
            raise Refused("enum[0]: cannot be empty")
        if set(node.get("required", ())) - set(node.get("properties", ())):
            raise Refused("required[0]: property is not defined")
