"""web_fetch and the user's permission."""

from support.agent import choose
from support.model import call

ASKING = "session/request_permission"


def test_it_asks_even_in_plan_mode_and_always_holds_for_one_host(rig):
    agent, session = rig.open("plan")
    agent.handlers[ASKING] = choose("allow_always")
    urls = f"{rig.model.url}/a", f"{rig.model.url}/b", rig.model.url.replace("127.0.0.1", "localhost")
    results = rig.turn(agent, session, *(call("web_fetch", url=url) for url in urls))
    assert all("answered with HTTP status" in result for result in results)
    offered = [asked["options"][1]["name"].rpartition("fetch: ")[2] for asked in agent.params(ASKING)]
    assert offered == ["127.0.0.1", "localhost"]
