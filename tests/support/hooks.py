"""Writing hooks in the format of Claude Code."""

import json
import shlex


def group(*commands, matcher=None, **options):
    return {"matcher": matcher, "hooks": [{"type": "command", "command": each, **options} for each in commands]}


def install(rig, **events):
    events = {event: groups if isinstance(groups, list) else [groups] for event, groups in events.items()}
    (rig.home / "hooks.json").write_text(json.dumps({"hooks": events}))


def answer(specific=None, **fields):
    return f"echo {shlex.quote(json.dumps({'hookSpecificOutput': specific, **fields}))}"
