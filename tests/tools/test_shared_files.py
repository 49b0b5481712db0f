"""Several server processes that work on one file."""

from concurrent.futures import ThreadPoolExecutor

from support.host import connect as connect

PROCESSES, EDITS = 3, 100


def test_processes_with_different_data_folders_lose_no_edit(rig, connect):
    marks = [[f"<{process}-{edit}>" for edit in range(EDITS)] for process in range(PROCESSES)]
    path = rig.file("a", "".join(mark for each in marks for mark in each))
    hosts = []
    for process in range(PROCESSES):
        rig.home = rig.root / f"home-{process}"
        rig.home.mkdir()
        rig.env["ACP_SERVER_HOME"] = str(rig.home)
        rig.configure()
        hosts.append(connect(mode="edit"))

    def edit_all(process):
        host, session = hosts[process]
        for mark in marks[process]:
            arguments = {"path": "a", "old_text": mark, "new_text": "." * len(mark)}
            assert host.ask("tool/call", sessionId=session, name="edit_file", arguments=arguments)["success"]

    with ThreadPoolExecutor(PROCESSES) as pool:
        list(pool.map(edit_all, range(PROCESSES)))
    assert (set(path.read_text()), list(rig.work.iterdir())) == ({"."}, [path])
