"""A script that was cut off goes on from the log."""

import re
from collections import Counter

from support.agent import until
from support.model import call, say

FAN_OUT = """
import asyncio, random, time
batch = f"{random.random()} {time.time()}"
order = []

async def work(number):
    answer = await subagent(prompt=f"child {number} of {batch}", output_schema={"type": "integer"})
    order.append(answer)

await asyncio.gather(*[work(number) for number in range(50)])
print(sum(order))
"""


def resume(rig, host, session):
    rig.steps = [call("run_code", resume=True)]
    assert host.turn(session)["stopReason"] == "completed"
    return rig.last.results()[-1]


def crash(rig, host, connect, session):
    host.kill()
    return connect(resume=session)[0]


def test_a_script_of_fifty_children_that_is_killed_halfway_pays_for_no_finished_child_again(rig, connect):
    asked, gate = Counter(), rig.gate()

    def reply(request):
        if not (child := re.search(r"child (\d+) of", request.items[-1].text)):
            return say("all done")
        asked[number := int(child[1])] += 1
        return gate.then(say(child[1]))(request) if number % 2 else say(child[1])

    rig.otherwise = reply
    host, session = connect()
    rig.steps = [call("run_code", code=FAN_OUT)]
    host.start(session)
    until(lambda: len(host.events("ToolCallFinished")) == 25 and len(asked) == 50)
    host = crash(rig, host, connect, session)
    gate.open()
    assert resume(rig, host, session) == str(sum(range(50)))
    assert asked == {number: 1 + number % 2 for number in range(50)}
    assert "sub_" not in rig.last.text
    assert "no interrupted script" in resume(rig, host, session)


def test_no_finished_call_runs_twice_through_a_crash_and_a_cancel(rig, connect):
    first, second = rig.sleeper(), rig.sleeper()
    once = "[ -e {0} ] || {{ touch {0}; {1}; }}".format
    code = f"""
for pause in {once("one", first.command)!r}, {once("two", second.command)!r}, "true":
    await shell(command="echo ran >> count")
    await shell(command=pause)
print("done")
"""
    host, session = connect(mode="full")
    rig.steps = [call("run_code", code=code)]
    host.start(session)
    first.wait()
    host = crash(rig, host, connect, session)
    rig.steps = [call("run_code", resume=True)]
    running = host.start(session)
    second.wait()
    host.ask("turn/cancel", sessionId=session)
    running.result()
    assert resume(rig, host, session).startswith("done\n[This call had been cut off")
    assert (rig.work / "count").read_text() == "ran\n" * 3


def test_calls_end_in_their_earlier_order(rig, connect):
    def answer(asked):
        if asked["arguments"]["n"] == 0:
            until(lambda: len(host.events("ToolCallFinished")) == 8)
        return {"success": True, "output": ""}

    sleeper = rig.sleeper()
    code = f"""
import asyncio
order = []
async def work(n):
    await look(n=n)
    order.append(n)
await asyncio.gather(*[work(n) for n in range(9)])
await shell(command=f"echo {{order}} >> count")
await shell(command={f"[ -e one ] || {{ touch one; {sleeper.command}; }}"!r})
"""
    tools = [{"name": "look", "description": "", "inputSchema": {"type": "object"}, "readOnly": True}]
    host, session = connect({"tool/call": answer}, mode="full")
    host.ask("tool/register", sessionId=session, tools=tools)
    rig.steps = [call("run_code", code=code)]
    host.start(session)
    sleeper.wait()
    host = crash(rig, host, connect, session)  # the new client has no such tool, and needs none
    assert "Error" not in resume(rig, host, session)
    assert re.fullmatch(r"\[.*, 0\]\n", (rig.work / "count").read_text())


def test_a_child_that_finished_just_before_the_crash_is_not_paid_for_again(rig, connect):
    gate, passed = rig.gate(), {"outcome": "pass"}
    handlers = {
        "security/authorizeTool": lambda _: {"decision": "allow"},
        "security/screenInput": lambda asked: gate.then(passed)(asked) if "has finished" in asked["text"] else passed,
    }
    host, session = connect(handlers)
    rig.steps = [call("run_code", code="print(await subagent(prompt='look'))"), say("the report")]
    host.start(session)
    gate.wait()
    assert resume(rig, crash(rig, host, connect, session), session).startswith("the report")


def test_an_undone_script_cannot_be_resumed(rig, connect):
    sleeper = rig.sleeper()
    host, session = connect(mode="full")
    rig.steps = [call("run_code", code=f"await shell(command={sleeper.command!r})")]
    host.start(session)
    sleeper.wait()
    host = crash(rig, host, connect, session)
    host.ask("session/undo", sessionId=session)
    assert "no interrupted script" in resume(rig, host, session)


def test_corrected_code_reuses_the_calls_of_a_script_that_failed(rig, connect):
    code = "await shell(command='echo ran >> count')\nprint({})"
    host, session = connect(mode="full")
    rig.steps = [call("run_code", code=code.format("1 / 0")), call("run_code", code=code.format(1), resume=True)]
    host.turn(session)
    assert (rig.last.results()[-1], (rig.work / "count").read_text()) == ("1", "ran\n")
