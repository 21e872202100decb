"""The parent of a worker's jobs. It outlives the worker, so no exit code is lost.

It runs as a script and never imports the package, which keeps it small and quick to start.
Each line of its input asks for a job, and is answered in turn by a line of output. It ends when
its input has closed and its last job has ended.

A job's record is a file of JSON lines, locked for as long as the job is supervised. Any process
asks for a stop by making the record longer, and for a kill by deleting it. The record starts as
blanks, which are later overwritten, so that a disk that fills cannot cost the exit code.
"""

import errno
import json
import os
import resource
import selectors
import signal
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any

import psutil

if TYPE_CHECKING or __package__:
    from dispatcher.platforms.process import new_records
    from dispatcher.platforms.process.output import Log
else:
    sys.path.append(os.path.dirname(__file__))
    import new_records
    from output import Log

TICK_SECONDS = 0.2
MAX_UNSENT_BYTES = 4 * 1024 * 1024
READ_BYTES = 1024 * 1024


def line(**fields: Any) -> bytes:
    return json.dumps(fields).encode() + b"\n"


def refusal(error: OSError | ValueError, request: dict[str, Any]) -> bytes:
    if isinstance(error, OSError):
        return line(errno=error.errno, path=error.filename)
    # Text that no process can be given must not end the other jobs.
    return line(errno=errno.EINVAL, path=request["command"][0])


class Processes:
    """Who descends from whom on this host, at one moment."""

    def __init__(self) -> None:
        self._below: dict[int, set[psutil.Process]] = defaultdict(set)
        self._alive = set()
        for pid in psutil.pids():
            with suppress(psutil.Error, OSError):
                process = psutil.Process(pid)
                if process.status() != psutil.STATUS_ZOMBIE:
                    self._below[process.ppid()].add(process)
                    self._below[os.getsid(pid)].add(process)
                    self._alive.add(process)

    def tree(self, leader: int, known: Iterable[psutil.Process] = ()) -> set[psutil.Process]:
        """What lives of a session, of some processes, and of all their descendants."""
        found: set[psutil.Process] = set()
        new = self._below[leader] | self._alive.intersection(known)
        while new:
            found |= new
            new = {child for parent in new for child in self._below[parent.pid]} - found
        return found


def signal_tree(leader: int, tree: Iterable[psutil.Process], number: int) -> None:
    with suppress(OSError):
        os.killpg(leader, number)
    for process in tree:
        with suppress(psutil.Error, OSError):
            if os.getpgid(process.pid) != leader:
                process.send_signal(number)


class Job:
    def __init__(self, request: dict[str, Any], record: int) -> None:
        self.record = record
        self.log = Log(
            request["log"], request["secrets"], request["mask"], request.get("marker", "")
        )
        self.stream_as: str | None = request["stream_as"]
        self.grace_seconds: float = request["stop_grace_seconds"]
        self.lease, self.lease_seconds = request["lease"], request["lease_seconds"]
        self.renewal, self.renewed_at = 0, time.monotonic()
        self.kill_at: float | None = None
        self.tree: set[psutil.Process] = set()
        self.ending: dict[str, Any] = {}
        self.output, sink = os.pipe()
        try:
            self.process = subprocess.Popen(
                request["command"],
                cwd=request["working_dir"],
                env=request["env"],
                stdin=subprocess.DEVNULL,
                stdout=sink,
                stderr=sink,
                start_new_session=True,
            )
        except (OSError, ValueError):
            os.close(self.output)
            raise
        finally:
            os.close(sink)
        os.set_blocking(self.output, False)
        self.identity = {"pid": self.process.pid, "started": time.time()}
        self.unsaved = line(**self.identity)
        self.save()

    def save(self) -> None:
        """A full disk that copies on write refuses even this. It is then tried at every tick."""
        with suppress(OSError):
            if self.unsaved and os.pwrite(self.record, self.unsaved, 0) == len(self.unsaved):
                self.unsaved = b""

    def must_stop(self, now: float) -> bool:
        record = os.fstat(self.record)
        if not record.st_nlink:
            self.grace_seconds = 0
        # Timed on the monotonic clock, so that a laptop's sleep does not use up the lease.
        with suppress(OSError):
            if (renewal := os.stat(self.lease).st_mtime_ns) != self.renewal:
                self.renewal, self.renewed_at = renewal, now
                os.utime(self.record)  # If we are killed, this tells roughly when.
        if "code" in self.ending:
            return True  # What a job leaves behind goes with it, as in a container.
        if not record.st_nlink or record.st_size > new_records.RECORD_BYTES:
            self.ending.setdefault("why", "asked")
        elif now - self.renewed_at > self.lease_seconds:
            self.ending.setdefault("why", "abandoned")
        return bool(self.ending)

    def terminate(self, processes: Processes, now: float) -> None:
        """SIGTERM once, and SIGKILL from the end of the grace period."""
        self.tree = processes.tree(self.process.pid, self.tree)
        if self.kill_at is None:
            self.kill_at = now + self.grace_seconds
            signal_tree(self.process.pid, self.tree, signal.SIGTERM)
        elif now >= self.kill_at or not self.grace_seconds:
            signal_tree(self.process.pid, self.tree, signal.SIGKILL)

    def left_something(self) -> bool:
        with suppress(OSError):
            os.killpg(self.process.pid, 0)
            return True
        return bool(self.tree)


class Supervisor:
    def __init__(self, events: int) -> None:
        self._jobs: dict[int, Job] = {}
        self._unrecorded: list[Job] = []
        """Jobs that have ended, whose records stay locked until they say how."""
        self._selector = selectors.DefaultSelector()
        self._events, self._unsent, self._asked = events, bytearray(), b""
        os.set_blocking(events, False)

    def run(self) -> None:
        woken, wake = os.pipe()
        os.set_blocking(wake, False)
        signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
        # A shutdown signals the jobs too, and someone must stay to record how they end.
        for number in (signal.SIGCHLD, signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            signal.signal(number, lambda *_: None)
        self._on(woken, partial(self._reap, woken))
        self._on(0, self._read_requests)
        tick = 0.0
        while (busy := self._jobs or self._unrecorded) or 0 in self._selector.get_map():
            timeout = 0.01 if self._unsent else TICK_SECONDS if busy else None
            for key, _ in self._selector.select(timeout):
                if self._selector.get_map().get(key.fd) is key:
                    key.data()
            if time.monotonic() >= tick:
                self._enforce()
                tick = time.monotonic() + TICK_SECONDS / 2
            self._send()

    def _on(self, descriptor: int, action: Callable[[], object]) -> None:
        self._selector.register(descriptor, selectors.EVENT_READ, action)

    def _read_requests(self) -> None:
        if not (data := os.read(0, READ_BYTES)):
            self._selector.unregister(0)
        *requests, self._asked = (self._asked + data).split(b"\n")
        for request in map(json.loads, requests):
            try:
                reply = line(**self._start(request).identity)
            except (OSError, ValueError) as error:
                reply = refusal(error, request)
            with suppress(BrokenPipeError):
                os.write(1, reply)

    def _start(self, request: dict[str, Any]) -> Job:
        """A name is taken only now, since its job counts as lost if we die after that."""
        record = new_records.reserve(request["record"])
        try:
            new_records.sync_names(os.path.dirname(request["record"]))
            job = Job(request, record)
        except (OSError, ValueError):
            with suppress(OSError):
                os.unlink(request["record"])
            os.close(record)
            raise
        self._jobs[job.process.pid] = job
        self._on(job.output, partial(self._read_output, job))
        return job

    def _read_output(self, job: Job, last: bool = False) -> None:
        data = b""
        with suppress(BlockingIOError, KeyError):
            if not (data := os.read(job.output, READ_BYTES)) or last:
                self._selector.unregister(job.output)
        kept = job.log.write(data, last)
        # A worker that cannot keep up misses some lines. The log has them.
        if kept and job.stream_as and len(self._unsent) < MAX_UNSENT_BYTES:
            self._unsent += line(pid=job.process.pid, name=job.stream_as, output=kept.hex())

    def _reap(self, woken: int) -> None:
        os.read(woken, READ_BYTES)
        with suppress(ChildProcessError):
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                job = self._jobs[ended[0]]
                job.process.returncode = job.ending["code"] = os.waitstatus_to_exitcode(ended[1])
                if not job.left_something() and self._output_has_ended(job):
                    self._finish(job)

    def _output_has_ended(self, job: Job) -> bool:
        """If it has not, a process outside the job's group holds it, and is looked for."""
        for _ in range(2):  # What is left in the pipe, and then its end.
            if job.output in self._selector.get_map():
                self._read_output(job)
        return job.output not in self._selector.get_map()

    def _enforce(self) -> None:
        now = time.monotonic()
        for job in self._jobs.values():
            job.save()
        self._record_endings()
        if stopping := [job for job in self._jobs.values() if job.must_stop(now)]:
            processes = Processes()
            for job in stopping:
                job.terminate(processes, now)
                if "code" in job.ending and not job.tree:
                    self._finish(job)

    def _finish(self, job: Job) -> None:
        self._read_output(job, last=True)
        with suppress(KeyError):
            self._selector.unregister(job.output)
        os.close(job.output)
        job.unsaved = line(**job.identity) + line(ended=time.time(), **job.ending)
        self._unrecorded.append(self._jobs.pop(job.process.pid))
        self._record_endings()

    def _record_endings(self) -> None:
        for job in list(self._unrecorded):
            job.save()
            if not job.unsaved or not os.fstat(job.record).st_nlink:
                os.close(job.record)
                self._unrecorded.remove(job)
                self._unsent += line(pid=job.process.pid)

    def _send(self) -> None:
        try:
            if self._unsent:
                del self._unsent[: os.write(self._events, self._unsent)]
        except BlockingIOError:
            pass
        except BrokenPipeError:
            self._unsent.clear()


if __name__ == "__main__":
    # Each job takes two descriptors, and macOS allows only 256 unless asked.
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(10240, hard % 2**63)), hard))
    Supervisor(events=int(sys.argv[1])).run()
