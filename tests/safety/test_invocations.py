import shlex

import pytest
from hypothesis import given
from hypothesis import strategies as st

from acp_runtime.base.errors import Failure
from acp_runtime.permissions import invocations as module
from acp_runtime.permissions.bash import MAX_PIPES, unquoted
from acp_runtime.permissions.invocations import invocations


@pytest.fixture(autouse=True)
def _no_time_limit_on_a_slow_machine(monkeypatch):
    monkeypatch.setattr(module, "MAX_CPU_S", 60)


def test_every_command_of_a_long_chain_is_found():
    assert list(invocations("true && " * 12_000 + "git >log push")) == [*[["true"]] * 12_000, ["git", "push"]]


@pytest.mark.parametrize("rest", ["&& bash --version", "&& command -v bash", "|| bash", "| tee b && bash --version"])
def test_a_here_document_is_no_script_for_a_shell_that_only_follows_it(rest):
    assert ["cat"] in list(invocations(f"cat >a <<E {rest}\nit's (text\nE"))


@pytest.mark.parametrize(
    "line",
    [
        "git <<E push\nE",
        "cat <<< 'git push' | bash",
        "{ ls; bash; } <<E\ngit push\nE",
        "ls && bash <<E\ngit push\nE",
        "! bash <<E\ngit push\nE",
        "exec <<E && bash\ngit push\nE",
        'bash -c "echo \\$(git push)"',
        f"echo {'é漢' * 500}; git push",
    ],
    ids=range(8),
)
def test_a_command_is_found_however_it_is_fed(line):
    assert ["git", "push"] in list(invocations(line))


@pytest.mark.parametrize("pipe", ["|", "|&"])
def test_too_many_pipes_are_refused(pipe):
    with pytest.raises(Failure, match="too complex"):
        list(invocations(f"a {pipe} " * (MAX_PIPES + 1) + "a"))


def test_bars_in_a_here_document_are_not_pipes():
    assert list(invocations("cat <<E\n" + "| a | b |\n" * MAX_PIPES + "E")) == [["cat"]]


def test_a_line_that_takes_too_long_is_refused(monkeypatch):
    monkeypatch.setattr(module, "MAX_CPU_S", 0)
    with pytest.raises(Failure, match="too complex"):
        list(invocations("ls"))


@given(st.lists(st.sampled_from(["a", "'b \\ \"'", '"c \\" \\\\ \\d \'"', "\\ ", "\\'", "''"]), min_size=1))
def test_quotes_are_removed_as_shlex_removes_them(pieces):
    assert [unquoted("".join(pieces))] == shlex.split("".join(pieces))
