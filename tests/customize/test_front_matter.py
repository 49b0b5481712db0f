from contextlib import suppress

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from acp_runtime.customize.document import BrokenFile
from acp_runtime.customize.front_matter import parse


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ("Use when: the user asks", "Use when: the user asks"),
        ('"Quoted: fine"', "Quoted: fine"),
        ('"Half" quoted', '"Half" quoted'),
        ("[file] [line]", "[file] [line]"),
        ("[message]", "[message]"),
        ("`code` first", "`code` first"),
        ("no", "no"),
        ('"Finds x.\n  Tools: jq"', "Finds x. Tools: jq"),
        pytest.param("[" * 16_000, "[" * 16_000, id="brackets"),
        ("Left <example> open", "Left <example> open"),
        ("Fix #12 and C# bugs", "Fix #12 and C# bugs"),
        ("Fix bugs # a comment", "Fix bugs"),
        ('"Fix bugs" #comment', "Fix bugs"),
        (">-\n  folded: over\n  lines", "folded: over lines"),
        ("Examples:\n<example>\nContext: a\nuser: b\n</example>", "Examples: <example> Context: a user: b </example>"),
    ],
)
@pytest.mark.parametrize(
    ("prose", "restriction"), [("when_to_use", "disallowedTools"), ("WhenToUse", "Disallowed-Tools")]
)
def test_prose_means_what_was_written_and_later_fields_survive(written, meant, prose, restriction):
    document = parse(f"---\n{prose}: {written}\n{restriction}: Write\n---\nbody\n---\nmore")
    assert document.line("when_to_use") == meant
    assert (document.names("disallowedTools"), document.body) == (["Write"], "body\n---\nmore")


@pytest.mark.parametrize(
    "written", ["Read, Agent(a, b)", "Read Agent(a, b)", "[Read, Agent(a, b)]", "\n- Read\n- Agent(a, b)"]
)
def test_lists(written):
    assert parse(f"---\ntools: {written}\n---").names("tools") == ["Read", "Agent(a, b)"]


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("---\nname: a\n", "no `---` line"),
        ("---\ndescription: a: b\n  c\nname: a: b\n---", "near line 4"),
        ("---\ndescription: a\n  tools: Read\n---", "`tools` indented"),
        ("---\nargument-hint:\n  tools: Read\n---", "`tools` indented"),
        ("---\ndescription: a\n permissionMode: plan\n---", "`permissionMode` indented"),
        ("---\ndisallowedTools: Bash\ndisallowed_tools: Write\n---", "`disallowed_tools` twice"),
        ("---\n- a\n---", "`key: value`"),
        ("---\na: " + "[" * 16_000 + "\n---", "nest"),
    ],
    ids=range(8),
)
def test_what_cannot_be_understood_is_refused(text, problem):
    with pytest.raises(BrokenFile, match=problem):
        parse(text)


def test_a_field_may_be_repeated_with_the_same_value():
    assert not parse("---\nuser-invocable: false\nuser_invocable: false\n---").flag("user-invocable", default=True)


PIECES = ["description:", "tools:", " ", "\n", "[", "]", "{", '"', "'", "&a ", "*a", "!x ", "? ", "- ", "\x01", "b"]


@given(st.lists(st.sampled_from([*PIECES, r'"\ud800"', r'"\UFFFFFFFF"'])))
def test_any_front_matter_gives_text_or_a_broken_file(pieces):
    with suppress(BrokenFile):
        document = parse(f"---\n{''.join(pieces)}\n---\n")
        " ".join([document.line("description"), *(document.names("tools") or ())]).encode()


@settings(max_examples=500)
@given(
    st.lists(st.tuples(st.sampled_from(["a", "b-c", "é1"]), st.text("aaé1  :#,-[]{}'\"&*!|>%\t\xa0\x85")), max_size=3)
)
def test_fields_are_what_yaml_makes_of_them(fields):
    header = "".join(f"{key}: x{value}\n" for key, value in fields)
    try:
        expected = yaml.load(header, yaml.CBaseLoader) or {}
    except yaml.YAMLError:
        with pytest.raises(BrokenFile):
            parse(f"---\n{header}---\n")
    else:
        assert parse(f"---\n{header}---\n").fields == expected


@pytest.mark.parametrize(
    "written",
    [
        '\n  - "**/*.{ts,tsx}"\n  - "!docs/**"',
        "\n  - **/*.{ts,tsx}  # sources\n  - !docs/**",
        '["**/*.{ts,tsx}", "!docs/**"]',
        "[**/*.{ts,tsx}, !docs/**]",
        "**/*.{ts,tsx}, !docs/**",
        '"**/*.{ts,tsx}", "!docs/**"',
        '"**/*.{ts,tsx},!docs/**"',
    ],
)
def test_globs_with_or_without_quotes(written):
    document = parse(f"---\npaths: {written}\nname: next\n---")
    assert (document.globs("paths"), document.line("name")) == (("**/*.{ts,tsx}", "!docs/**"), "next")
