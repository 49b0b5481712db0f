"""`acp-server doctor`: print the result of each check, and how to fix what fails."""

from argparse import Namespace

from rich.console import Console
from rich.text import Text

from acp_runtime import system
from acp_runtime.base.text import escape_controls
from acp_server.app.diagnosis import Finding, diagnose
from acp_server.cli.display import warn
from acp_server.settings.sources import Flags

_STYLES = {"ok": "green", "warn": "yellow", "FAIL": "bold red"}


def doctor(arguments: Namespace, flags: Flags) -> int:
    return system.run(_print_findings, flags)


async def _print_findings(flags: Flags) -> int:
    console = Console()
    failed = False
    async for finding in diagnose(flags, on_notice=warn):
        failed |= finding.verdict == "FAIL"
        _print(console, finding)
    return int(failed)


def _print(console: Console, finding: Finding) -> None:
    verdict = Text(f"{finding.verdict:4}", _STYLES[finding.verdict])
    text = escape_controls(f" {finding.part:9} {finding.text}").replace("\n", "\n" + " " * 16)
    console.print(verdict, Text(text), soft_wrap=True)
