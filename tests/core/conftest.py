import pytest


@pytest.fixture
def cwd(tmp_path, monkeypatch):
    """An empty workspace, and a home that has no settings."""
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("ACP_SERVER_HOME", str(tmp_path / "home"))
    (tmp_path / "work").mkdir()
    return str(tmp_path.resolve() / "work")
