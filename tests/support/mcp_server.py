"""An MCP server built with the official package. As a script it serves stdio; `over_http` serves it in a thread."""

import argparse
import contextlib
import json
import os
import socket
import sys
import threading
from pathlib import Path

import anyio
import uvicorn
from mcp import MCPError, types
from mcp.server.mcpserver import Context, MCPServer

COMMAND = (sys.executable, "-P", __file__)
PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg=="


def build(legacy=False, many=0):
    """A `legacy` server knows only the protocol versions that begin with `initialize`."""

    async def refuse_discovery(context, call_next):
        if context.method == "server/discover":
            raise MCPError(types.METHOD_NOT_FOUND, "Method not found")
        return await call_next(context)

    middleware = [refuse_discovery] if legacy else []
    server = MCPServer("lab", instructions="Wash your hands first.", log_level="CRITICAL", middleware=middleware)

    @server.prompt()
    def review(path: str, focus: str = "anything") -> str:
        """Review a file."""
        return f"Review <{path}> for <{focus}>."

    @server.tool(annotations=types.ToolAnnotations(read_only_hint=True))
    def add(a: int, b: int) -> int:
        """Add two numbers."""
        return a + b

    @server.tool()
    def variable(name: str) -> str:
        return f"{name} is {os.environ.get(name)} in {os.getcwd()}"

    @server.tool()
    def header(name: str, context: Context) -> str:
        return context.request_context.request.headers[name]

    @server.tool()
    async def hang(marker: str) -> str:
        Path(marker).write_text("started")
        try:
            await anyio.sleep_forever()
        finally:
            Path(marker).write_text("cancelled")

    @server.tool()
    async def grow(context: Context) -> str:
        server.add_tool(lambda: "new", name="grown")
        await (context.session.send_tool_list_changed() if legacy else context.notify_tools_changed())
        return "grew"

    @server.tool()
    def die() -> str:
        print("out of cheese, with", os.environ.get("TOKEN"), file=sys.stderr, flush=True)
        os._exit(1)

    for number in range(many):
        server.add_tool(lambda n=number: f"room {n}", name=f"room_{number}", description=f"Opens door{number}x.")
    return server


@contextlib.contextmanager
def over_http(app):
    listener = socket.create_server(("127.0.0.1", 0))
    web = uvicorn.Server(uvicorn.Config(app, log_config=None, timeout_graceful_shutdown=1, interface="asgi3"))
    thread = threading.Thread(target=web.run, args=([listener],), daemon=True)
    thread.start()
    try:
        yield f"http://127.0.0.1:{listener.getsockname()[1]}/mcp"
    finally:
        web.should_exit = True
        thread.join()


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--legacy", action="store_true")
    parser.add_argument("--many", type=int, default=0)
    options = parser.parse_args()
    if options.legacy:  # over stdio the first request settles the version, so the server must not see this one
        error = {"code": types.METHOD_NOT_FOUND, "message": "Method not found"}
        print(json.dumps({"jsonrpc": "2.0", "id": json.loads(input())["id"], "error": error}), flush=True)
    build(**vars(options)).run()
