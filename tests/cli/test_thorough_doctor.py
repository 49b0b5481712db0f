"""`acp-server doctor --thorough`."""

import re

import pytest

from support.model import Reply, say

READ_BOTH = [("read_file", {"path": name}) for name in ("first.txt", "second.txt")]


def able(request):
    last = [item.text for item in request.items if item.kind == "user"][-1]
    if "colour" in last:
        return Reply(["Red."], cached=80)
    if "both at once" in request.text and not request.results() and "4227" not in request.text:
        return Reply(thought="I need both.", calls=READ_BOTH)
    return say("4227")


def verdicts(done):
    found = dict(reversed(each) for each in re.findall(r"(?m)^(ok|warn|FAIL) +(\w+)", done.stdout))
    return [found.get(part) for part in ("calls", "reasoning", "image", "summary", "cache", "cost")]


def test_it_names_the_cost_first_reports_each_part_and_runs_no_hook(rig):
    hook = f'[[hooks.UserPromptSubmit]]\nhooks = [{{ type = "command", command = "touch {rig.root}/ran" }}]'
    rig.configure(f"price = {{ input = 3.0, output = 15.0 }}\n{hook}")
    rig.otherwise = able
    done = rig.command("doctor", "--thorough")
    assert re.search(r"(?s)will cost about \$0\.1[67].*calls", done.stdout), done.stdout + done.stderr
    assert verdicts(done) == ["ok"] * 6, done.stdout
    assert (len(rig.model.requests), (rig.root / "ran").exists()) == (1 + 5, False)


def test_a_weak_model_is_warned_of_and_a_refusal_fails(rig):
    rig.otherwise = lambda request: Reply(["no credit balance"], status=400) if "colour" in request.text else say("no")
    done = rig.command("doctor", "--thorough")
    assert (done.returncode, verdicts(done)) == (1, ["warn", "warn", "FAIL", "FAIL", "warn", "ok"]), done.stdout


@pytest.mark.parametrize(("answer", "requests"), [("n", 1), ("", 1 + 5)])
def test_a_terminal_asks_before_anything_is_spent(rig, answer, requests):
    rig.otherwise = able
    assert "will cost" in rig.on_a_terminal(["doctor", "--thorough"], ("Go on?", answer))
    assert len(rig.model.requests) == requests
