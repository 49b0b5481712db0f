"""Reading a goal's command."""

import pytest

from acp_protocol.values.progress import ChangedFile
from acp_runtime.core.goals.command import changed_checks, first_program


@pytest.mark.parametrize(
    ("command", "path", "is_reported"),
    [
        ("CI=1 ./ci/run", "ci/run", True),
        ("cd web && npm test", "web/package.json", True),
        ("uv run python -m tools.check", "tools/check.py", True),
        ("true\nmake check", "Makefile", True),
        ("go test ./...", "pkg/birds_test.go", True),
        ("npm test", "src/birds.spec.ts", True),
        ("mvn verify", "BirdsTest.java", True),
        ("grep -q done src/app.py", "src/app.py", False),
        ("pytest", "src/latest.py", False),
        ("pytest", "tests/__pycache__/test_birds.pyc", False),
    ],
)
def test_which_changes_could_make_a_check_easier(tmp_path, command, path, is_reported):
    changed = (ChangedFile(str(tmp_path / path), "modified"),)
    assert changed_checks(command, changed, str(tmp_path)) == (changed if is_reported else ())


@pytest.mark.parametrize("command", ["PATH=bin check", "$RUNNER -q", "(make)", "check () { true; }; check", "~/check"])
def test_only_a_plain_first_word_is_looked_up(command):
    assert first_program(command) is None
