"""The chat's Markdown, whatever the reply holds and however it is cut into pieces."""

import io
import re

from hypothesis import example, given
from hypothesis import strategies as st
from rich.console import Console

from acp_server.cli.chat.markdown import MarkdownStream, render

MARKS = ["\n", "\n\n", "\r\n", " ", "    ", "- ", "1. ", "> ", "# ", "```\n", "*", "`", "<", ">", "[", "]: ", "---\n"]
replies = st.lists(st.sampled_from([*MARKS, "é", "é", "\x1b[2J"]), max_size=40)


def blocks_of(pieces):
    stream, blocks = MarkdownStream(), []
    for piece in pieces:
        stream.add(piece)
        blocks += stream.take_complete()
    return blocks + stream.take_all()


@given(replies)
def test_splitting_into_blocks_loses_and_repeats_nothing(pieces):
    assert "".join("".join(blocks_of(pieces)).split()) == "".join("".join(pieces).split())


def test_a_code_block_and_a_list_stay_whole_across_empty_lines():
    parts = ["```\na\n\n# b\n```", "1. a\n\n2. b", "end"]
    assert [block.strip() for block in blocks_of("\n\n".join(parts))] == parts


@given(replies)
@example(["> " * 30, "é"])
@example(["|é" * 30, "|\n", "|-" * 30, "|\n"])
def test_every_letter_is_shown_and_only_styles_are_sent(pieces):
    text = "".join(pieces)
    shown = render(Console(file=io.StringIO(), width=40), text)
    assert shown.count("é") == text.count("é") or "```" in text  # which hides the name of a language
    assert "\x1b" not in re.sub(r"\x1b\[[\d;]*m", "", shown)
