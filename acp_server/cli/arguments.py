"""The command line's commands and options."""

import math
from argparse import SUPPRESS, ArgumentParser, ArgumentTypeError, Namespace
from typing import get_args

from acp_protocol.values.tools import Mode
from acp_server import __version__
from acp_server.settings.sources import Flags

# Shared options may stand before the command, after it, or after its action. argparse keeps only the last place's
# value, so each place has its own list of `--set` options.
_PLACES = "program", "command", "action"


def parse(argv: list[str]) -> tuple[Namespace, Flags]:
    """Return a command's arguments, and the flags that override settings. Exits with 2 on wrong usage."""
    arguments = _parser().parse_args([word.encode(errors="replace").decode() for word in argv])
    assignments = tuple(each for place in _PLACES for each in getattr(arguments, f"set_{place}", ()))
    given = {name: value for name, value in vars(arguments).items() if name in Flags.__struct_fields__}
    return arguments, Flags(**given, assignments=assignments)


def _shared_options(place: str) -> ArgumentParser:
    shared = ArgumentParser(add_help=False, argument_default=SUPPRESS)
    options = shared.add_argument_group("settings")
    options.add_argument("--profile", metavar="NAME", help="use [profiles.NAME] of config.toml")
    options.add_argument("--model", metavar="PROVIDER/MODEL")
    options.add_argument("--mode", choices=get_args(Mode), help="how much may be done without asking")
    options.add_argument("--tenant", metavar="NAME", help="whose sessions to work with")
    options.add_argument(
        "--set", dest=f"set_{place}", action="append", metavar="KEY=VALUE", help="any setting, as in limits.max_steps=9"
    )
    return shared


def _parser() -> ArgumentParser:
    description = "A coding agent. With no command, it opens a chat on a terminal, and otherwise serves JSON-RPC."
    parser = ArgumentParser("acp-server", parents=[_shared_options("program")], description=description)
    parser.add_argument("--version", action="version", version=f"acp-server {__version__}")
    commands, shared = parser.add_subparsers(dest="command", metavar="COMMAND"), _shared_options("command")

    def command(name: str, purpose: str) -> ArgumentParser:
        return commands.add_parser(name, parents=[shared], help=purpose, description=purpose)

    _add_session_options(command("chat", "talk with the agent in this terminal"))
    _add_run_arguments(command("run", "run one turn and print the answer"))
    _add_approvals_arguments(command("approvals", "list the requests that wait for approval, or answer one"))

    command("demo", "watch the agent fix a failing test in a scratch folder")
    command("config", "print the settings in effect, and where each came from")
    doctor = command("doctor", "check the settings, the model, the store and MCP servers")
    doctor.add_argument("--thorough", action="store_true", help="also have a short, paid conversation with the model")
    command("schema", "print the SDK protocol as an OpenRPC document")
    _add_sessions_arguments(command("sessions", "manage stored sessions"))

    command("mcp", "serve as a subagent of an MCP client, on standard input and output")
    listen = command("listen", "serve ACP and SDK clients over WebSocket")
    listen.add_argument(
        "--host", default="127.0.0.1", help="any but a loopback address needs TLS (default: %(default)s)"
    )
    listen.add_argument("--port", type=int, default=0, metavar="N", help="default: any free one")

    worker = command("worker", "run the subagents that sessions hand to Temporal")
    worker.add_argument("--max-active", type=int, metavar="N", help="how many at once (default: subagents.max_active)")

    login = command("login", "pick a provider and store its key")
    login.add_argument("provider", metavar="PROVIDER", nargs="?")
    login.add_argument("--mcp", metavar="NAME", help="sign in to an MCP server, by its name or URL")
    login.add_argument("--new-account", action="store_true", help="sign in to another ChatGPT account or workspace")
    login.add_argument("--logout", action="store_true", help="forget the stored keys and sign-ins")

    trace = command("trace", "show a session's turns, tools, times and cost")
    trace.usage = "acp-server trace ID [--html [FILE]] [options]"  # ahead of the id, `--html` would take that for FILE
    trace.add_argument("id", metavar="ID")
    trace.add_argument("--html", metavar="FILE", nargs="?", const="", help="write a page (default: ID.html)")

    trust = command("trust", "let a project's settings, hooks and MCP servers take effect")
    trust.add_argument("directory", metavar="DIR", nargs="?", default=".")
    action = trust.add_mutually_exclusive_group()
    action.add_argument("--revoke", action="store_true")
    action.add_argument("--list", action="store_true")

    permissions = command("permissions", 'list or revoke what was "always allowed"')
    permissions.add_argument("--cwd", metavar="DIR", help="the workspace (default: all to list, here to revoke)")
    revoke = permissions.add_mutually_exclusive_group()
    revoke.add_argument("--revoke", metavar="RULE")
    revoke.add_argument("--revoke-all", action="store_true")
    return parser


def _add_session_options(parser: ArgumentParser) -> None:
    options = parser.add_argument_group("the session")
    options.add_argument("--cwd", metavar="DIR", help="the workspace (default: here)")
    stored = options.add_mutually_exclusive_group()
    stored.add_argument("--resume", metavar="ID", help="go on with a stored session")
    stored.add_argument("--continue", dest="latest", action="store_true", help="go on with the workspace's latest")
    options.add_argument("--agent", metavar="NAME", help="work as this agent")
    options.add_argument("--tools", metavar="A,B", type=_names, help="offer only these tools")
    options.add_argument("--system-prompt", metavar="TEXT", help="in place of the built-in instructions")
    options.add_argument("--append-system-prompt", metavar="TEXT", help="after the built-in instructions")


def _add_run_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("prompt", metavar="PROMPT", help="or - to read it from standard input")
    parser.add_argument(
        "--attach", metavar="FILE", action="append", default=[], help="text, an image or a PDF; - is standard input"
    )
    parser.add_argument("--output-schema", metavar="FILE", help="a JSON Schema that the answer must fit")
    parser.add_argument("--until", metavar="COMMAND", help="keep working until this shell command succeeds")
    parser.add_argument(
        "--attempts", metavar="N", type=int, default=1, help="try in N copies at once, and keep the first that passes"
    )
    parser.add_argument("--max-cost", metavar="USD", type=_dollars, help="stop once the turn has cost this much")
    parser.add_argument("--defer", action="store_true", help="leave requests for `acp-server approvals` to answer")
    _add_output_options(parser)
    _add_session_options(parser)


def _add_output_options(parser: ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print the result as one JSON object")
    parser.add_argument("--events", action="store_true", help="print each progress event as a line of JSON")


def _add_approvals_arguments(parser: ArgumentParser) -> None:
    actions, shared = parser.add_subparsers(dest="action", metavar="ACTION"), _shared_options("action")
    listing = actions.add_parser("list", parents=[shared], help="show what waits (the default)")
    for each, unset in ((parser, False), (listing, SUPPRESS)):
        each.add_argument("--json", action="store_true", default=unset, help="list as JSON Lines")
    parser.set_defaults(events=False)

    approve = actions.add_parser("approve", parents=[shared], help="let the call run, and go on with its turn")
    approve.add_argument("--always", action="store_true", help="allow such calls in that workspace from now on")
    reject = actions.add_parser("reject", parents=[shared], help="refuse the call, and go on with its turn")
    for each in (approve, reject):
        each.add_argument("id", metavar="ID")
        each.add_argument("--reason", metavar="TEXT", help="what the model is told")
        _add_output_options(each)


def _add_sessions_arguments(parser: ArgumentParser) -> None:
    actions, shared = parser.add_subparsers(dest="action", metavar="ACTION"), _shared_options("action")

    def action(name: str, purpose: str) -> ArgumentParser:
        return actions.add_parser(name, parents=[shared], help=purpose, description=purpose)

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


def _names(text: str) -> tuple[str, ...]:
    return tuple(text.replace(",", " ").split())


def _dollars(text: str) -> float:
    try:
        if 0 < (amount := float(text)) < math.inf:
            return amount
    except ValueError:
        pass
    raise ArgumentTypeError("it must be a number above 0")
