"""Checks what an agent sent against the JSON schemas in ACP's npm package, which `make node-clients` installs."""

import json
import sys
from functools import cache
from pathlib import Path

import jsonschema_rs

FOLDER = Path(sys.prefix, "node", "node_modules", "@agentclientprotocol", "sdk", "schema")
IS_INSTALLED = FOLDER.is_dir()
NOT_INSTALLED = "ACP messages are not checked against the protocol's schemas: run `make node-clients`"

# Draft fields that the latest schemas no longer have. Only a client that does not ask for their successors gets them.
_WITHDRAWN = {("PromptResponse", "usage")}


@cache
def _definitions(version):
    return json.loads(Path(FOLDER, f"v{version}", "schema.unstable.json").read_text())["$defs"]


@cache
def _name_of(version, method, is_response):
    for name, definition in _definitions(version).items():
        if definition.get("x-method") == method and name.endswith("Response") == is_response:
            return name
    raise AssertionError(f"{method} is not a method of ACP v{version}")


@cache
def _validator(version, name):
    return jsonschema_rs.validator_for({"$defs": _definitions(version), "$ref": f"#/$defs/{name}"})


def _declared(version, schema, value):
    """Return the schemas of the value's fields, from every branch that its tags select."""
    if "$ref" in schema:
        return _declared(version, _definitions(version)[schema["$ref"].rpartition("/")[2]], value)
    fields = dict(schema.get("properties", {}))
    if any(field.get("const", value.get(name)) != value.get(name) for name, field in fields.items()):
        return {}
    for branch in (*schema.get("allOf", ()), *schema.get("anyOf", ()), *schema.get("oneOf", ())):
        fields = _declared(version, branch, value) | fields
    return fields


def _strays(version, schema, value):
    """Yield undeclared fields. The schemas allow any extra field and, in v2, any tag, so a misspelt one would pass."""
    if isinstance(value, list):
        for each in value:
            yield from _strays(version, schema.get("items", {}), each)
    elif isinstance(value, dict) and (fields := _declared(version, schema, value)):
        for name, each in value.items():
            if name not in fields:
                yield name
            elif name != "data":  # of an error, which is free
                yield from _strays(version, fields[name], each)


def check(agent):
    version = 2  # whose errors cover a connection that never agreed on one
    for message in agent.received:
        asked = None if "method" in message else agent.asked.get(message["id"])
        if "method" in message:
            method, value = message["method"], message["params"]
        elif "result" in message and asked:
            method, value = asked.method, message["result"]
        else:
            if "error" in message:
                _validator(version, "Error").validate(message["error"])
            continue
        version = value["protocolVersion"] if method == "initialize" else agent.version
        if not method.startswith("_"):
            name = _name_of(version, method, "result" in message)
            _validator(version, name).validate(value)
            strays = _strays(version, _definitions(version)[name], value)
            assert not [each for each in strays if (name, each) not in _WITHDRAWN], f"undeclared fields in {message}"
