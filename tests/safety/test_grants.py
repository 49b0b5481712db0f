from concurrent.futures import ThreadPoolExecutor

from acp_runtime.permissions.grants import Grants


def test_grants_are_shared_listed_and_revoked(tmp_path):
    one, other = Grants(str(tmp_path / "grants")), Grants(str(tmp_path / "grants"))
    assert (one.list(), one.revoke("/a", None)) == ([], 0)
    one.add("/a", ["y", "../x", "z"])
    one.add("/b", ["y"])
    assert other.list() == [("/a", "../x"), ("/a", "y"), ("/a", "z"), ("/b", "y")]
    assert one.allows("/a", "y")
    assert (other.revoke("/a", "y"), other.revoke("/a", "y")) == (1, 0)
    assert not one.allows("/a", "y")
    assert other.revoke("/a", None) == 2
    assert one.list() == [("/b", "y")]


def test_writers_at_once_lose_nothing_and_leave_only_private_files(tmp_path):
    folder = tmp_path / "grants"
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda number: Grants(str(folder)).add("/a", ["same", str(number)]), range(16)))
    assert len(Grants(str(folder)).list()) == len(list(folder.iterdir())) == 17
    assert not any(path.stat().st_mode & 0o077 for path in (folder, *folder.iterdir()))
