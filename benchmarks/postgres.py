"""A warm turn on local PostgreSQL, which flushes every commit to disk, against one on SQLite.

The two servers take turns, so that a noisy machine slows them alike.
"""

from contextlib import ExitStack
from functools import partial

from benchmarks.rig import bench, completed, medians, milliseconds
from support.postgres import Postgres, store_table

ROUNDS = 200
WARM_UP = 10
TURNS_PER_SESSION = 10


def measure() -> dict[str, float]:
    with bench() as rig, ExitStack() as stack:
        postgres = Postgres()
        stack.callback(postgres.remove)
        postgres.ensure_running(durable=True)
        editors = {}
        for name, url in {"SQLite": None, "PostgreSQL": postgres.url(postgres.new_database())}.items():
            rig.configure(store_table(url))
            editors[name] = stack.enter_context(rig.spawn())
            editors[name].initialize()
            editors[name].ask("session/list")  # settings are read at first need

        runs = []
        for _ in range(ROUNDS // TURNS_PER_SESSION):
            turns = {name: _warm_session(editor, rig.work) for name, editor in editors.items()}
            for _ in range(TURNS_PER_SESSION):
                runs.append({f"warm turn on {name}, ms": milliseconds(turn) for name, turn in turns.items()})
    figures = medians(runs[WARM_UP:])
    embedded, shared = figures.values()
    return figures | {"PostgreSQL over SQLite, x": shared / embedded}


def _warm_session(editor, cwd):
    turn = partial(_turn, editor, editor.ask("session/new", cwd=str(cwd), mcpServers=[])["sessionId"])
    turn()
    return turn


def _turn(editor, session):
    completed(editor.prompt(session, "@@say 1").result())
