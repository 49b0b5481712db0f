"""The command line. Each command's module is loaded only when it is the one that runs."""

import logging
import os
import sys
from importlib import import_module
from io import TextIOWrapper
from typing import cast

from acp_runtime.base.errors import Failure
from acp_runtime.base.text import escape_controls
from acp_server import startup
from acp_server.cli.arguments import parse
lazy from acp_server.serve import serve


def dispatch(argv: list[str]) -> int:
    arguments, flags = parse(argv)
    if arguments.command is None and os.isatty(0) and os.isatty(1):  # a person, not a program
        arguments, flags = parse([*argv, "chat"])
    if arguments.command is None:
        serve(flags)
        return 0
    logging.basicConfig(format="acp-server: %(message)s")
    for stream in (sys.stdout, sys.stderr):
        cast(TextIOWrapper, stream).reconfigure(errors="backslashreplace")
    command = getattr(import_module(f"acp_server.cli.{arguments.command}"), arguments.command)
    startup.end()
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
