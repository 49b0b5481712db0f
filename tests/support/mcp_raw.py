"""A stdio MCP server that says what the official package would refuse to. It starts in milliseconds.

Its argument is JSON: the `pages` of its tool list, whether they are `endless`, a `banner` to print first, a file to
`wait_for`, and whether it is so `strict` that it exits unless the handshake comes first.
A call answers with the JSON in its `result` argument.
"""

import json
import os
import sys
import time


def command(*names, **behaviour):
    behaviour.setdefault("pages", [[tool(name) for name in names]])
    return (sys.executable, "-I", __file__, json.dumps(behaviour))


def tool(name, schema=None):
    return {"name": name, "inputSchema": {"type": "object"} if schema is None else schema}


def serve(pages, endless=False, banner=None, wait_for=None, strict=False):
    if banner:
        print(banner, flush=True)
    while wait_for and not os.path.exists(wait_for):
        time.sleep(0.005)
    for count, request in enumerate(map(json.loads, sys.stdin)):
        if strict and not count and request["method"] != "initialize":
            sys.exit("expected initialize")
        params = request.get("params", {})
        if request["method"] == "initialize":
            info = {"name": "raw", "version": "1"}
            answer = {"result": {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}, "serverInfo": info}}
        elif request["method"] == "tools/list":
            page = int(params.get("cursor", 0))
            more = {"nextCursor": str(page + 1)} if endless or page + 1 < len(pages) else {}
            answer = {"result": {"tools": pages[page % len(pages)], **more}}
        elif request["method"] == "tools/call":
            answer = {"result": json.loads(params["arguments"]["result"])}
        else:
            answer = {"error": {"code": -32601, "message": "Method not found"}}
        if "id" in request:
            print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **answer}), flush=True)


if __name__ == "__main__":
    serve(**json.loads(sys.argv[1]))
