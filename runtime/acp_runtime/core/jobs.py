"""A session's commands that go on after their calls have ended."""

import codecs
from collections.abc import Awaitable, Callable, Collection

import anyio
from anyio.abc import TaskGroup

from acp_protocol.values.progress import JobFinished, JobOutput, JobStarted, ProgressEvent
from acp_runtime.base.errors import Failure
from acp_runtime.base.ids import new_call_id
from acp_runtime.base.output import KEPT_BYTES, HeadAndTail, LiveOutput, one_line
from acp_runtime.ports.workspace import Command, Launch, Workspace

MAX_RUNNING = 16
MAX_KEPT = 64  # beyond this, the oldest job that has ended is forgotten


class Job:
    def __init__(
        self, launch: Launch, emit: Callable[[ProgressEvent], None], drain: Callable[[], Awaitable[None]]
    ) -> None:
        self.id = f"job_{new_call_id()}"
        self.launch = launch
        self.ended = False
        self.exit_code: int | None = None  # stays None if it is stopped
        self._emit, self._drain = emit, drain
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._unread = HeadAndTail(KEPT_BYTES)
        self._live = LiveOutput(self._show)
        self._scope = anyio.CancelScope()
        self._end = anyio.Event()
        self._command: Command | None = None
        self._exited = False
        self.watchers = 0

    def add_output(self, data: bytes) -> None:
        self._unread.add(self._decoder.decode(data).encode())  # whole characters, wherever a read falls
        self._live.add(data)

    def take_output(self) -> str:
        unread, self._unread = self._unread, HeadAndTail(KEPT_BYTES)
        return unread.text()

    def stop(self) -> None:
        self._scope.cancel()

    async def wait(self) -> None:
        """Whoever waits here sees the end, and needs no note of it."""
        self.watchers += 1
        try:
            await self._end.wait()
        finally:
            self.watchers -= 1

    async def stop_leftovers(self) -> None:
        """What a command such as `server &` has left running."""
        if self._command:
            await self._command.terminate()

    async def run(self, command: Command) -> None:
        self._command = command
        try:
            async with self._live.relaying():
                with self._scope:
                    self.exit_code = await command.wait()
                self._exited = True
        finally:
            self.ended = True
            self._emit(JobFinished(self.id, self.exit_code))
            self._end.set()

    async def _show(self, text: str) -> None:
        self._emit(JobOutput(self.id, text))
        if not self._exited:  # the last piece does not wait, so that a job can end while the client is not reading
            await self._drain()


class Jobs:
    """Starts and tracks a session's jobs.

    `drain` waits until the client has room for more output. `on_end` takes a line for the model about a job whose end
    it has not seen.
    """

    def __init__(
        self,
        tasks: TaskGroup,
        emit: Callable[[ProgressEvent], None],
        drain: Callable[[], Awaitable[None]],
        on_end: Callable[[str], Awaitable[None]],
    ) -> None:
        self._tasks, self._emit, self._drain, self._on_end = tasks, emit, drain, on_end
        self._jobs: dict[str, Job] = {}

    @property
    def running(self) -> Collection[str]:
        return [job.id for job in self._jobs.values() if not job.ended]

    async def start(self, workspace: Workspace, launch: Launch) -> Job:
        if len(running := self.running) >= MAX_RUNNING:
            raise Failure("tool_failed", f"{MAX_RUNNING} jobs are running. Stop one first: {', '.join(running)}.")
        job = Job(launch, self._emit, self._drain)
        command = await workspace.start(launch, job.add_output)
        if len(self._jobs) >= MAX_KEPT:
            del self._jobs[next(each.id for each in self._jobs.values() if each.ended)]
        self._jobs[job.id] = job
        self._emit(JobStarted(job.id, launch.call, launch.line))
        self._tasks.start_soon(self._run, job, command)
        return job

    def get(self, job: str) -> Job:
        if job not in self._jobs:
            running = ", ".join(self.running) or "none"
            raise Failure("tool_failed", f"There is no job {job!r}: jobs end with the agent. Running now: {running}.")
        return self._jobs[job]

    def cancel(self, job: str) -> bool:
        """Begin to stop a job, and say whether it was running."""
        if running := job in self.running:
            self._jobs[job].stop()
        return running

    async def aclose(self) -> None:
        jobs = list(self._jobs.values())
        self._jobs.clear()
        for job in jobs:
            job.stop()
        with anyio.CancelScope(shield=True):
            for job in jobs:
                await job.wait()

    async def _run(self, job: Job, command: Command) -> None:
        await job.run(command)
        if not job.watchers and job.id in self._jobs:
            how = "was stopped by the user" if job.exit_code is None else f"ended with exit code {job.exit_code}"
            await self._on_end(f"The background job {job.id} ({one_line(job.launch.line)}) {how}.")
