"""The main jobs in the real Zed. `make zed` runs these, and leaves a screenshot of each in `dist/zed`."""

import os
from pathlib import Path

import pytest

from support.agent import until
from support.model import Reply, call, say
from support.zed import ALLOW, Zed

pytestmark = pytest.mark.skipif(not os.environ.get("ZED_EDITOR"), reason="run by `make zed`")

SCREENSHOTS = Path(__file__).parents[2] / "dist/zed"
CART = '''"""Prices in a shopping cart."""


def total(prices, discount=0):
    """Add up, less a percentage."""
    amount = sum(prices)
    return amount - discount / 100
'''
TEST = """import unittest
from cart import total

class Cart(unittest.TestCase):
    def test_discount(self):
        self.assertEqual(total([50, 150], 10), 180)
"""
FIX = "edit_file", {"path": "cart.py", "old_text": "- discount / 100", "new_text": "* (1 - discount / 100)"}


@pytest.fixture
def zed(rig, request):
    rig.file("test_cart.py", TEST)
    (commands := rig.home / "commands").mkdir()
    (commands / "greet.md").write_text("Say hello to $0.")
    zed = Zed(rig, os.environ["ZED_EDITOR"])
    zed.open(rig.file("cart.py", CART))
    yield zed
    SCREENSHOTS.mkdir(parents=True, exist_ok=True)
    zed.screenshot(SCREENSHOTS / f"{request.node.name}.png")
    assert "failed to handle notification" not in zed.log.read_text()


def test_an_edit_and_a_command_are_approved_and_shown(rig, zed):
    fix = Reply(["The discount is subtracted as an amount, not as a percentage."], [FIX])
    steps = call("read_file", path="cart.py"), fix, call("shell", command="python3 -m unittest -q")
    zed.prompt(
        "Why does test_discount fail? Fix it.", *steps, say("`total` now applies the percentage, and the test passes.")
    )
    zed.press(ALLOW, zed.stop_reasons)
    assert (zed.count("session/request_permission"), zed.count("fs/write_text_file")) == (2, 1)
    assert "OK" in rig.last.results()[-1]
    assert not zed.count("terminal/create")


def test_unsaved_text_survives_an_edit(rig, zed):
    zed.edit("# unsaved")
    zed.prompt("Fix it", call("read_file", path="cart.py"), Reply(calls=[FIX]))
    zed.press(ALLOW, zed.stop_reasons)
    assert "(1 - discount / 100)\n# unsaved" in (rig.work / "cart.py").read_text()


def test_escape_stops_a_command(rig, zed):
    sleeper = rig.sleeper()
    zed.prompt(
        "Wait",
        call("write_file", path="__init__.py", content="\n"),
        call("shell", command=f"echo begun; {sleeper.command}"),
    )
    zed.press(ALLOW, lambda: sleeper.pid)
    zed.press("Escape", zed.stop_reasons)
    assert zed.stop_reasons() == ["cancelled"]
    until(sleeper.gone)


def test_a_session_goes_on_after_a_restart_and_has_its_commands(rig, zed):
    zed.prompt("Remember the heron")
    until(zed.stop_reasons)
    zed.quit()
    zed.open(rig.work / "cart.py")
    zed.load("heron")
    zed.prompt("/greet Ann")
    until(lambda: len(zed.stop_reasons()) == 2)
    assert ("heron" in rig.last.text, "Say hello to Ann." in rig.last.text) == (True, True)
