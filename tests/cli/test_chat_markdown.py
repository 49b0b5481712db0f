"""The chat's Markdown, whatever the reply holds and however it is cut into pieces."""

import io
import re

import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from rich.console import Console

from acp_server.cli.chat.markdown import MAX_BLOCK_CHARACTERS, MarkdownStream, render

MARKS = ["\n", "\n\n", "\r\n", " ", "    ", "- ", "1. ", "> ", "# ", "```\n", "*", "`", "<", ">", "[", "]: ", "---\n"]
replies = st.lists(st.sampled_from([*MARKS, "é", "é", "\x1b[2J"]), max_size=40)


def blocks_of(pieces):
    stream, blocks = MarkdownStream(), []
    for piece in pieces:
        stream.add(piece)
        blocks += stream.take_complete()
    return [block.text for block in blocks + stream.take_all()]


@given(replies)
def test_splitting_into_blocks_loses_and_repeats_nothing(pieces):
    assert "".join("".join(blocks_of(pieces)).split()) == "".join("".join(pieces).split())


def test_a_code_block_and_a_list_stay_whole_across_empty_lines():
    parts = ["```\na\n\n# b\n```", "1. a\n\n2. b", "end"]
    assert [block.strip() for block in blocks_of("\n\n".join(parts))] == parts


@pytest.mark.parametrize("long", ["- item\n" * 9000, "```\n" + "# code\n\n" * 9000 + "```\n"], ids=["list", "code"])
def test_a_long_block_is_given_out_as_it_comes_and_ends_where_it_should(long):
    stream, parts = MarkdownStream(), []
    for start in range(0, len(long), 1000):
        stream.add(long[start : start + 1000])
        parts += stream.take_complete()
        assert len(stream.rest) < 2 * MAX_BLOCK_CHARACTERS
    stream.add("\n# End")
    *parts, end = parts + stream.take_all()
    assert ("\n".join(part.text for part in parts), end.text) == (long, "# End\n")
    assert [part.is_last for part in parts] == [False] * (len(parts) - 1) + [True]


@given(replies)
@example(["> " * 30, "é"])
@example(["|é" * 30, "|\n", "|-" * 30, "|\n"])
def test_every_letter_is_shown_and_only_styles_are_sent(pieces):
    text = "".join(pieces)
    shown = render(Console(file=io.StringIO(), width=40), text)
    assert shown.count("é") == text.count("é") or "```" in text  # which hides the name of a language
    assert "\x1b" not in re.sub(r"\x1b\[[\d;]*m", "", shown)
