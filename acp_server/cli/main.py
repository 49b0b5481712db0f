"""The command line. Each command's module is loaded only when it is the one that runs."""

import logging
import os
import sys
from argparse import SUPPRESS, ArgumentParser
from importlib import import_module
from io import TextIOWrapper
from typing import cast, get_args

from acp_protocol.values.tools import Mode
from acp_runtime.base.errors import Failure
from acp_runtime.base.text import escape_controls
from acp_server import __version__
from acp_server.app.gc_tuning import resume_collection
from acp_server.settings.sources import Flags
lazy from acp_server.serve import serve


def dispatch(argv: list[str]) -> int:
    arguments = _parser().parse_args([word.encode(errors="replace").decode() for word in argv])
    flags = Flags(**{name: getattr(arguments, name, None) for name in Flags.__struct_fields__})
    if arguments.command is None:
        serve(flags)
        return 0
    logging.basicConfig(format="acp-server: %(message)s")
    for stream in (sys.stdout, sys.stderr):
        cast(TextIOWrapper, stream).reconfigure(errors="backslashreplace")
    command = getattr(import_module(f"acp_server.cli.{arguments.command}"), arguments.command)
    resume_collection()
    try:
        status = int(command(arguments, flags))
        sys.stdout.flush()
        return status
    except Failure as failure:
        problem = failure.message
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or Python would try again as it exits
        if isinstance(error, BrokenPipeError):  # a reader such as `head` has seen enough
            return 141  # as a shell reports SIGPIPE
        problem = f"{error.filename}: {error.strerror}" if error.filename else error.strerror or str(error)
    except KeyboardInterrupt:
        return 130
    print(f"acp-server: {escape_controls(problem)}", file=sys.stderr)
    return 1


def _parser() -> ArgumentParser:
    common = ArgumentParser(add_help=False, argument_default=SUPPRESS)  # so that they work on both sides of a command
    common.add_argument("--profile", metavar="NAME", help="use [profiles.NAME] of config.toml")
    common.add_argument("--model", metavar="PROVIDER/MODEL")
    common.add_argument("--mode", choices=get_args(Mode), help="how much may be done without asking")
    common.add_argument("--tenant", metavar="NAME", help="whose sessions to work with")
    parser = ArgumentParser(
        "acp-server", parents=[common], description="A coding agent. With no command, it serves JSON-RPC on stdio."
    )
    parser.add_argument("--version", action="version", version=f"acp-server {__version__}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND")

    run = commands.add_parser("run", parents=[common], help="run one turn and print the answer")
    run.add_argument("prompt", metavar="PROMPT", help="or - to read it from standard input")
    run.add_argument("--cwd", metavar="DIR", help="the workspace (default: here)")
    run.add_argument("--resume", metavar="ID", help="go on with a stored session")
    run.add_argument("--json", action="store_true", help="print the result as one JSON object")

    commands.add_parser("demo", parents=[common], help="watch the agent fix a failing test in a scratch folder")
    commands.add_parser("config", parents=[common], help="print the settings in effect, and where each came from")

    commands.add_parser("doctor", parents=[common], help="check the settings, the model, the store and MCP servers")
    commands.add_parser("schema", parents=[common], help="print the SDK protocol as an OpenRPC document")
    _add_sessions_arguments(commands.add_parser("sessions", parents=[common], help="manage stored sessions"))

    worker = commands.add_parser("worker", parents=[common], help="run the subagents that sessions hand to Temporal")
    worker.add_argument("--max-active", type=int, metavar="N", help="how many at once (default: subagents.max_active)")

    login = commands.add_parser("login", parents=[common], help="pick a provider and store its key")
    login.add_argument("provider", metavar="PROVIDER", nargs="?")
    login.add_argument("--mcp", metavar="NAME", help="sign in to an MCP server, by its name or URL")
    login.add_argument("--logout", action="store_true", help="forget the stored keys and sign-ins")

    trace = commands.add_parser("trace", parents=[common], help="show a session's turns, tools, times and cost")
    trace.usage = "acp-server trace ID [--html [FILE]] [options]"  # ahead of the id, `--html` would take that for FILE
    trace.add_argument("id", metavar="ID")
    trace.add_argument("--html", metavar="FILE", nargs="?", const="", help="write a page (default: ID.html)")

    trust = commands.add_parser(
        "trust", parents=[common], help="let a project's settings, hooks and MCP servers take effect"
    )
    trust.add_argument("directory", metavar="DIR", nargs="?", default=".")
    action = trust.add_mutually_exclusive_group()
    action.add_argument("--revoke", action="store_true")
    action.add_argument("--list", action="store_true")

    permissions = commands.add_parser("permissions", parents=[common], help='list or revoke what was "always allowed"')
    permissions.add_argument("--cwd", metavar="DIR", help="the workspace (default: all to list, here to revoke)")
    revoke = permissions.add_mutually_exclusive_group()
    revoke.add_argument("--revoke", metavar="RULE")
    revoke.add_argument("--revoke-all", action="store_true")
    return parser


def _add_sessions_arguments(parser: ArgumentParser) -> None:
    common = ArgumentParser(add_help=False, argument_default=SUPPRESS)  # so that they work after the action too
    common.add_argument("--profile", metavar="NAME", help="use [profiles.NAME] of config.toml")
    common.add_argument("--tenant", metavar="NAME", help="whose sessions to work with")
    actions = parser.add_subparsers(dest="action", metavar="ACTION")

    def action(name: str, purpose: str) -> ArgumentParser:
        return actions.add_parser(name, parents=[common], help=purpose, description=purpose)

    listing = action("list", "list sessions, newest first (the default)")
    for each, unset in ((parser, None), (listing, SUPPRESS)):
        each.add_argument("--cwd", metavar="DIR", default=unset, help="list only those that work there")
        each.add_argument("--json", action="store_true", default=unset, help="list as JSON Lines")

    action("show", "print the transcript of a session or a subagent").add_argument("id", metavar="ID")

    export = action("export", "write a session and its subagents as JSON Lines")
    export.add_argument("id", metavar="ID")
    export.add_argument("file", metavar="FILE", nargs="?", default="-", help="a new file (default: standard output)")

    load = action("import", "add an exported session, whole or not at all")
    load.add_argument("file", metavar="FILE", nargs="?", default="-", help="default: standard input")

    action("delete", "erase sessions and their subagents").add_argument("ids", metavar="ID", nargs="+")

    copy = action("copy", "copy sessions and memory between stores; run it again to pick up what was added")
    store = "`local`, or a postgresql:// URL (default: the store that the settings name)"
    copy.add_argument("--from", dest="source", metavar="STORE", help=store)
    copy.add_argument("--to", dest="target", metavar="STORE", help=store)
