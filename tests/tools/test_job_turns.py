"""Background jobs in a real session."""

import re

from support.agent import until
from support.model import call


def test_a_job_outlives_its_turn_may_be_polled_and_ends_with_the_agent(rig):
    agent, session = rig.open("full")
    sleeper = rig.sleeper()
    (started,) = rig.turn(agent, session, call("shell", command=sleeper.command, background=True))
    sleeper.wait()
    look = call("job", id=re.search(r"job_\w+", started)[0])
    assert rig.turn(agent, session, *[look] * 8)[1:] == ["[Still running.]"] * 8
    agent.close()
    until(sleeper.gone)


def test_the_model_hears_of_an_end_that_it_did_not_see(rig):
    agent, session = rig.open("full")
    rig.turn(agent, session, call("shell", command="exit 7", background=True))

    def has_heard():
        rig.turn(agent, session)
        return "ended with exit code 7" in rig.last.text

    until(has_heard)
