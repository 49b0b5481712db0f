"""Writes the store and the export of the newest format into `stores/`. Run it with `make store-fixture`.

The store is that of the format before, with one more session. Never run it for a format that has been released.
"""

import contextlib
import json
import shutil
import sqlite3
import tempfile
from pathlib import Path
from typing import get_args

from acp_runtime.log.events import Event
from acp_runtime.store.schema import FORMAT_VERSION
from soundness.work import GOAL, answer_all, start, worker
from support.model import Reply, call
from support.rig import Rig

STORES = Path(__file__).with_name("stores")


def play(rig):
    """Take a session through each kind of work, leave it waiting for an approval, and return its id."""
    rig.configure("price = { input = 3.0, output = 15.0 }\nretry_delay_s = 0", api="anthropic", model="lab/priced")
    rig.otherwise = worker
    host = start(rig)
    session = host.ask("session/create", cwd=str(rig.work), mode="full")["sessionId"]
    host.ask("session/configure", sessionId=session, title=f"format {FORMAT_VERSION}")
    for prompt in "do a refusal", "do a merge", "do a script":
        host.turn(session, prompt)
    rig.steps = [Reply(["a useless summary"], stop="max_tokens")]
    host.ask("session/compact", sessionId=session)
    host.turn(session, "do nothing", until=GOAL, attempts=2)
    host.turn(session, "do a fork")
    for method in "session/undo", "session/redo", "session/undo":
        host.ask(method, sessionId=session)

    sleeper = rig.sleeper()
    code = f"print(await shell(command='echo from the log'))\nawait shell(command={sleeper.command!r})"
    rig.steps = [call("run_code", code=code)]
    host.start(session, "an interrupted script")
    sleeper.wait()
    host.kill()

    host = start(rig)
    host.ask("session/resume", sessionId=session)
    host.ask("session/configure", sessionId=session, mode="edit")
    host.turn(session, "do a delegation")
    answer_all(host, session)
    rig.steps = [call("shell", command="echo approved > answer")]
    assert host.turn(session, "a waiting request", until="test -e answer")["stopReason"] == "awaiting_approval"
    host.ask("shutdown")
    host.close()
    return session


def main():
    target = STORES / f"format-{FORMAT_VERSION}.db"
    with contextlib.ExitStack() as stack:
        rig = Rig(Path(stack.enter_context(tempfile.TemporaryDirectory())).resolve(), stack)
        (rig.home / "store").mkdir()
        store = shutil.copy(STORES / f"format-{FORMAT_VERSION - 1}.db", rig.home / "store" / "sessions.db")
        exported = rig.command("sessions", "export", play(rig))
        exported.check_returncode()
        target.with_suffix(".jsonl").write_text(exported.stdout)
        target.unlink(missing_ok=True)
        database = stack.enter_context(contextlib.closing(sqlite3.connect(store)))
        database.execute("VACUUM INTO ?", [str(target)])
        stored = {json.loads(body)["type"] for (body,) in database.execute("SELECT body FROM events")}
    print(
        f"Wrote {target}. It has no event of these types:",
        *sorted({each.__name__ for each in get_args(Event)} - stored),
    )


if __name__ == "__main__":
    main()
