"""`acp-server doctor`: print the result of each check, and how to fix what fails."""

import sys
from argparse import Namespace
from contextlib import suppress

from rich.console import Console
from rich.text import Text

from acp_runtime import system
from acp_runtime.base.text import escape_controls
from acp_server.app.diagnosis import Finding, diagnose
from acp_server.cli.display import warn
from acp_server.settings.sources import Flags
lazy from acp_server.app.trial import try_conversation

_STYLES = {"ok": "green", "warn": "yellow", "FAIL": "bold red"}


def doctor(arguments: Namespace, flags: Flags) -> int:
    return system.run(_print_findings, flags, arguments.thorough)


async def _print_findings(flags: Flags, thorough: bool) -> int:
    console = Console()
    findings = []
    async for finding in diagnose(flags, on_notice=warn):
        findings.append(finding)
        _print(console, finding)
    if thorough and {"model", "store"} <= {finding.part for finding in findings if finding.verdict == "ok"}:
        for finding in await try_conversation(flags, _agree):
            findings.append(finding)
            _print(console, finding)
    return int(any(finding.verdict == "FAIL" for finding in findings))


def _agree(cost: str) -> bool:
    """Say what the conversation will cost and, on a terminal, ask whether to have it."""
    print(escape_controls(cost), flush=True)
    with suppress(EOFError):
        return not sys.stdin.isatty() or input("Go on? [Y/n] ").strip().lower() in ("", "y", "yes")
    return False


def _print(console: Console, finding: Finding) -> None:
    verdict = Text(f"{finding.verdict:4}", _STYLES[finding.verdict])
    text = escape_controls(f" {finding.part:9} {finding.text}").replace("\n", "\n" + " " * 16)
    console.print(verdict, Text(text), soft_wrap=True)
