"""Secret values are taken out of what commands print, and ordinary values are left in."""

import subprocess
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from acp_runtime.base.redaction import Secrets
from acp_runtime.permissions.command_output import OutputRedactor

pytestmark = pytest.mark.anyio

BODY = "MIIEvQIBADANBgkqhkiG9w0BAQEFAASCBKcwggSjAgEAAoIBAQDummyDummyDumm"
KEY = f"-----BEGIN PRIVATE KEY-----\n{BODY}\n{BODY[::-1]}\n-----END PRIVATE KEY-----\n"
COMMIT = "git add . && git -c user.name=a -c user.email=a@b commit -qm a"


@pytest.mark.parametrize(
    ("line", "secret"),
    [
        ("SESSION={}", "eyJhbGciOiJIUzI1NiJ9.eyJzdWIiOiJkdW1teSJ9.ZHVtbXktc2lnbmF0dXJl"),
        ("spring.datasource.password={}", "tern"),
        ("stripe.apiKey = '{}'", "heron-on-a-post"),
        ("DB=Server=db;User Id=me;Password={};Encrypt=true", "tern"),
        ("STORAGE=AccountName=me;AccountKey={}", "ZHVtbXk="),
        ("JDBC=jdbc:postgresql://db/app?user=me&password={}", "tern"),
        ('HEADERS="Authorization: Bearer {}"', "heron-on-a-post"),
        ("HOOK=https://chat.example/services/T01/{}", "x7Qp2LmZ9vRt4KwY"),
        ("# OLD_TOKEN={}", "heron-on-a-post"),
    ],
)
async def test_a_secret_in_an_env_file_is_redacted(bench, line, secret):
    bench.file(".env", f"PORT=8080\n{line.format(secret)}\n".encode())
    shown = await bench.text("shell", command="cat .env")
    assert ("PORT=8080" in shown, "[redacted]" in shown, secret in shown) == (True, True, False)


async def test_ordinary_values_stay(bench):
    settings = (
        "MODEL=claude-sonnet-4-5-20250929\nLLM=Qwen/Qwen2.5-Coder-32B-Instruct\nBUCKET=acme-uploads-eu-west-1\n"
        "TOKENIZER=bert-base-uncased\nAPI=https://x7qp2lmz9vrt4kwy.example/v1\nJWT_EXPIRY=15m\n"
    )
    bench.file(".env", settings.encode())
    assert (await bench.text("shell", command="cat .env")).strip() == settings.strip()


async def test_the_values_of_an_env_file_above_the_workspace_are_redacted(bench):
    bench.file("../.env", b"TOKEN=heron-on-a-post\n")
    assert (await bench.text("shell", command=". ../.env; echo $TOKEN")).strip() == "[redacted]"


@pytest.mark.parametrize(
    "line", ["cat -n notes.md", "grep -rn . .", "sed 's/^/> /' notes.md", "tr '\\n' ' ' <notes.md"]
)
async def test_a_key_that_no_scan_found_is_redacted_behind_any_prefix(bench, line):
    bench.file("notes.md", f"{KEY}the end\n".encode())
    shown = await bench.text("shell", command=line)
    assert (BODY in shown, BODY[::-1] in shown, "the end" in shown) == (False, False, True)


@pytest.mark.parametrize("line", ["git diff", "git log -p --color", "git status -vv", "git diff | grep -e KEY -e PORT"])
async def test_a_diff_does_not_show_an_env_files_old_values(bench, line):
    bench.file(".env", b"API_KEY=heron-on-a-post\nPORT=8080\n")
    subprocess.run(f"git init -q && {COMMIT}", shell=True, cwd=bench.root, check=True)
    bench.file(".env", b"PORT=9090\n")
    shown = await bench.text("shell", command=line)
    assert ("heron" in shown, "PORT=8080" in shown) == (False, True)


def redacted(pieces):
    output = []
    redactor = OutputRedactor(Secrets({"héron-on-a-post": "[redacted]"}), output.append, "a b".__eq__)
    for piece in pieces:
        redactor.add(piece)
    redactor.flush()
    return b"".join(output)


def test_the_diff_of_another_file_and_code_that_names_a_key_stay_whole():
    text = (
        b'diff --git a/a.sh b/a.sh\n+API_KEY=placeholder\n+X="-----BEGIN PRIVATE KEY-----"\n+parsePrivateKeyFromPem\n'
    )
    assert redacted([text]) == text


@given(st.lists(st.integers(0, 400), max_size=12))
def test_the_result_does_not_depend_on_where_the_output_is_cut(cuts):
    numbered = "".join(f"7: {line}\n" for line in KEY.splitlines())
    diffs = "diff --git a/a b b/a b\n@@ -1 +1 @@\n-a\n+b\nend\ndiff --git a/a b/a\n+A=1\n"
    diffs += "diff --git a/.env b/.env\n-TOKEN=old-value\n db.password=tern\n"
    data = f"a héron-on-a-post\n{numbered}{diffs}".encode() + b"\xff"
    edges = [0, *sorted(cuts), len(data)]
    assert redacted(data[start:end] for start, end in pairwise(edges)) == redacted([data])
