"""`acp-server chat`: a conversation in the terminal, as a client of the runtime."""

import os
import sys
from argparse import Namespace

from prompt_toolkit.utils import is_dumb_terminal

from acp_runtime import Failure, system
from acp_server.cli.arguments import parse
from acp_server.cli.chat.conversation import converse
from acp_server.cli.display import say
from acp_server.cli.opening import is_resuming
from acp_server.settings.owner import SettingsOwner
from acp_server.settings.sources import Flags
lazy from acp_server.cli.login import login


def chat(arguments: Namespace, flags: Flags) -> int:
    if not (sys.stdin and sys.stdin.isatty() and sys.stdout.isatty()) or is_dumb_terminal():
        raise Failure("invalid_input", "the chat needs a terminal that can move its cursor. Use `acp-server run` here")
    settings = SettingsOwner(flags).at(os.path.abspath(arguments.cwd or ".")).settings
    provider = settings.model and settings.model.partition("/")[0]
    if not is_resuming(arguments) and (provider is None or settings.lacks_key(provider)):
        say(f"There is no key for {provider} yet." if provider else "No model is set up yet. Pick a provider.")
        login(parse(["login", *filter(None, [provider])])[0], flags)
    if session_id := system.run(converse, arguments, flags):
        say(f"Go on with: acp-server chat --resume {session_id}")
    return 0
