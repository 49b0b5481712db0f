"""A file's text is not sent again while the model can still see it."""

from support.model import call

TEXT = "".join(f"line {number}\n" for number in range(100))
READ = call("read_file", path="a")


def sent(results):
    return ["line 99" in result for result in results]


def test_an_unchanged_file_is_sent_once_under_any_name(rig):
    path = rig.file("a", TEXT)
    results = rig.turn(*rig.open(), READ, call("read_file", path=str(path)), READ)
    assert (sent(results), "Unchanged" in results[-1]) == ([True, False, False], True)


def test_another_part_or_another_file_is_sent(rig):
    rig.file("a", TEXT), rig.file("b", TEXT)
    results = rig.turn(*rig.open(), READ, call("read_file", path="a", offset=2), call("read_file", path="b"))
    assert sent(results) == [True] * 3


def test_a_file_is_sent_after_each_change_even_back_to_an_earlier_text(rig):
    path = rig.file("a", TEXT)
    agent, session = rig.open()
    for text in TEXT, f"new\n{TEXT}", TEXT:
        path.write_text(text)
        assert sent(rig.turn(agent, session, READ))[-1]


def test_a_file_is_sent_again_once_its_text_has_left_the_context(rig):
    rig.file("a", TEXT)
    agent, session = rig.open()
    rig.turn(agent, session, READ)
    rig.turn(agent, session)
    agent.prompt(session, "/compact").result()
    assert sent(rig.turn(agent, session, READ)) == [True]
