"""The process platform, with real processes."""

import base64
import errno
import gc
import json
import logging
import os
import resource
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import timedelta
from random import Random
from threading import Event

import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dispatcher.errors import Busy, DispatcherError, InvalidInput, NotFound, Refused
from dispatcher.model.runs import Phase, Reason
from dispatcher.platforms.process import DRIVER, supervisor_client
from dispatcher.platforms.process.output import LOG_PART_BYTES, Log, Masker
from dispatcher.platforms.process.platform import LOG_AGE, ProcessPlatform
from dispatcher.platforms.protocol import Context
from dispatcher.secrets.redaction import forms
from dispatcher.secrets.vault import Vault
from tests.platforms.conformance import (
    INSTALLATION,
    Conformance,
    Received,
    Rig,
    finished,
    prepared,
    recorded,
    running,
    seen,
)

OBEY = """
me="$0/$DISPATCHER_RUN_ID"
mkfifo "$me.$$" && exec 3<>"$me.$$" && echo $$ >> "$me"
while read -r order <&3; do eval "$order"; done
"""


class Secrets(dict):
    def secret(self, name):
        if name not in self:
            raise NotFound(f"There is no secret {name!r}.")
        return self[name]


class ProcessRig(Rig):
    """Its jobs are shells that run whatever they are told through a named pipe."""

    pool_type = "process"

    def __init__(self, folder, clock):
        self.state, self.marks, self.secrets = folder / "state", folder / "marks", Secrets()
        self.marks.mkdir()
        self.variables = {"stop_grace_seconds": 0.2}
        self.command = ("sh", "-c", OBEY, str(self.marks))
        super().__init__(clock)

    def connect(self, installation, host="here", **options):
        context = Context(installation, self.secrets, host, self.state, self.clock)
        return ProcessPlatform(context, **options)

    def pids(self, run_id):
        mark = self.marks / run_id
        return [int(pid) for pid in mark.read_text().split()] if mark.exists() else []

    def process(self, key):
        return psutil.Process(self.wait(lambda: self.pids(key.run_id))[-1])

    def tell(self, key, order):
        (self.marks / f"{key.run_id}.{self.process(key).pid}").write_text(order + "\n")

    def end(self, key, exit_code):
        self.tell(key, f"exit {exit_code}")

    def crash(self, key):
        self.process(key).kill()

    def chatter(self, key):
        self.tell(key, "yes $(printf %0999d 0) | head -n 11000")

    def say(self, key, text):
        self.tell(key, f"echo '{text}'")

    def times_run(self, run_id):
        return len(self.pids(run_id))

    def received(self, key):
        process = self.process(key)
        return Received(process.cmdline(), process.environ())

    def store_secret(self, name, value):
        self.secrets[name] = value

    def lose_next_reply(self):
        link = self.platform._supervisor

        def unanswered(request):
            del link.ask
            link.ask(request)()
            raise DispatcherError("The supervisor did not answer.")

        link.ask = unanswered

    def run(self, *command, secret_env=None, env=None, **variables):
        """Run a command to its end, and give its observation and output."""
        job = self.job(
            command=list(command), variables=variables, env=env, secret_env=secret_env or {}
        )
        launch = prepared(self, job)
        self.platform.start(launch)
        return seen(self, launch, Phase.ENDED), self.platform.logs(launch)

    def child_of(self, launch, command):
        """Make the job start a command in the background, and give that process."""
        self.tell(launch.key, f"{command} &")
        return self.wait(self.process(launch.key).children)[0]


@pytest.fixture
def rig(tmp_path, clock):
    rig = ProcessRig(tmp_path, clock)
    yield rig
    for record in rig.state.glob("process/jobs/*"):
        record.unlink()
    del rig.platform


def gone(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


class TestConformance(Conformance):
    pass


def test_workers_racing_to_start_one_name_get_the_same_job(rig):
    platforms = [rig.connect(INSTALLATION) for _ in range(4)]

    for launch in [prepared(rig) for _ in range(10)]:
        with ThreadPoolExecutor() as threads:
            starts = [threads.submit(platform.start, launch) for platform in platforms]
        assert len({start.result().handle for start in starts}) == 1
        assert rig.wait(lambda: rig.times_run(launch.key.run_id)) == 1  # noqa: B023


def test_a_handle_names_the_host_the_pid_and_the_start_time(rig):
    launch = running(rig)
    process = rig.process(launch.key)

    host, pid, started = launch.handle.split(":")

    assert (host, int(pid)) == ("here", process.pid)
    assert float(started) == pytest.approx(process.create_time(), abs=2)
    assert os.getpgid(process.pid) == process.pid


def test_a_job_has_its_grace_period_to_end_well(rig):
    launch = running(rig, rig.job(variables={}))
    rig.tell(launch.key, "trap 'sleep 0.5; echo tidied; exit 4' TERM; echo ready")
    rig.wait(lambda: "ready" in rig.platform.logs(launch))

    rig.platform.stop(launch)

    assert seen(rig, launch, Phase.ENDED).exit_code == 4
    assert "tidied" in rig.platform.logs(launch)


def test_a_tree_that_ignores_sigterm_is_killed_even_outside_its_group(rig):
    launch = running(rig)
    rig.tell(launch.key, "trap '' TERM")
    escape = "import os, time; os.setsid(); time.sleep(60)"
    child = rig.child_of(launch, f"{sys.executable} -S -c '{escape}'")
    rig.wait(lambda: os.getsid(child.pid) == child.pid)

    rig.platform.stop(launch)

    ended = seen(rig, launch, Phase.ENDED)
    assert (ended.exit_code, ended.reason) == (137, None)
    assert gone(child)


def test_what_a_job_leaves_running_is_stopped_before_the_job_counts_as_ended(rig):
    launch = running(rig)
    child = rig.child_of(launch, "sleep 60")

    rig.end(launch.key, 0)

    ended = seen(rig, launch, Phase.ENDED)
    assert (ended.exit_code, ended.reason) == (0, None)
    assert gone(child)


def test_what_a_job_leaves_in_another_group_of_its_session_is_stopped_too(rig):
    launch = running(rig)
    leave = "import os, time; os.setpgid(0, 0); time.sleep(60)"
    child = rig.child_of(launch, f"{sys.executable} -S -c '{leave}'")
    rig.wait(lambda: os.getpgid(child.pid) == child.pid)

    rig.end(launch.key, 0)

    assert seen(rig, launch, Phase.ENDED).exit_code == 0
    assert gone(child)


def test_removing_a_running_job_kills_it(rig):
    launch = running(rig, rig.job(variables={}))
    process = rig.process(launch.key)
    rig.tell(launch.key, "trap '' TERM; echo ready")
    rig.wait(lambda: rig.platform.logs(launch))

    rig.platform.remove(launch)

    rig.wait(lambda: gone(process))


def test_a_segmentation_fault_is_the_jobs_own_failure(rig):
    ended, _ = rig.run("sh", "-c", "ulimit -c 0; kill -SEGV $$")

    assert (ended.exit_code, ended.reason) == (128 + signal.SIGSEGV, None)
    assert "Segmentation fault" in ended.message


def test_a_job_outlives_its_worker_and_the_supervisor_goes_with_the_last_job(rig):
    launch = running(rig, platform=rig.connect(INSTALLATION))
    gc.collect()
    supervisor = rig.process(launch.key).parent()

    rig.say(launch.key, "still here")
    rig.end(launch.key, 9)

    assert seen(rig, launch, Phase.ENDED).exit_code == 9
    assert rig.platform.logs(launch) == "still here\n"
    rig.wait(lambda: gone(supervisor))


def test_a_job_runs_while_its_lease_is_renewed_and_is_stopped_when_it_lapses(rig):
    launch = running(rig, platform=rig.connect(INSTALLATION, lease=timedelta(seconds=1)))
    until = time.monotonic() + 1.6
    rig.wait(lambda: rig.platform.renew_lease("work") or time.monotonic() > until)
    assert rig.platform.observe([launch])[0].phase is Phase.RUNNING

    rig.wait(
        lambda: (
            rig.platform.renew_lease("another pool")
            or rig.platform.observe([launch])[0].phase is Phase.ENDED
        )
    )

    ended = seen(rig, launch, Phase.ENDED)
    assert ended.reason is Reason.LOST
    assert "no worker" in ended.message


def test_a_job_that_loses_its_supervisor_is_killed_and_lost_and_the_next_one_runs(rig):
    launch = running(rig)
    process = rig.process(launch.key)

    process.parent().kill()

    ended = seen(rig, launch, Phase.ENDED)
    assert (ended.exit_code, ended.reason) == (None, Reason.LOST)
    assert gone(process)
    assert rig.run("true")[0].exit_code == 0


def test_a_supervisor_that_dies_has_taken_no_name_of_a_job_that_it_had_not_reached(tmp_path):
    """Such a job would count as lost, where it could have been sent again."""
    dying = (
        "import os; from dispatcher.platforms.process import supervisor; "
        "supervisor.Job = lambda *_: os._exit(9); supervisor.Supervisor(events=2).run()"
    )
    requests = "".join(json.dumps({"record": f"{tmp_path}/job{n}"}) + "\n" for n in range(5))

    ended = subprocess.run([sys.executable, "-c", dying], input=requests.encode(), check=False)

    assert ended.returncode == 9
    assert [path.name for path in tmp_path.glob("job*")] == ["job0"]


def leaderless_session(rig, command):
    """A session's number, and the one process that is left in it."""
    script = ["sh", "-c", f"{command} > /dev/null & echo $!"]
    with subprocess.Popen(script, stdout=subprocess.PIPE, start_new_session=True) as leader:
        child = psutil.Process(int(leader.stdout.read()))
    rig.wait(lambda: child.name() == "sleep")
    return leader.pid, child


def unsupervised(rig, age_seconds=0):
    """A launch whose supervisor was last heard of so long ago, and a way to write its record."""
    launch, at = recorded(prepared(rig), None), time.time() - age_seconds
    record = rig.state / "process/jobs" / launch.key.name
    record.parent.mkdir(parents=True, exist_ok=True)

    def write(**facts):
        record.write_text(json.dumps(facts and facts | {"started": at}))
        os.utime(record, (at, at))

    return launch, write


def marks(launch):
    return f"DISPATCHER_RUN_ID={launch.key.run_id} DISPATCHER_ATTEMPT={launch.key.attempt}"


@pytest.mark.parametrize(("marked", "age_seconds"), [(True, 3600), (False, 0)])
def test_the_children_of_a_job_that_died_with_its_supervisor_die_before_it_counts_as_ended(
    rig, marked, age_seconds
):
    launch, write = unsupervised(rig, age_seconds)
    pid, child = leaderless_session(rig, f"env -i {marks(launch) * marked} /bin/sleep 60")
    write(pid=pid)

    assert seen(rig, launch, Phase.ENDED).reason is Reason.LOST
    assert gone(child)


def test_a_later_session_that_has_a_lost_jobs_number_is_left_alone(rig):
    launch, write = unsupervised(rig, age_seconds=400)
    pid, bystander = leaderless_session(rig, "sleep 60")
    write(pid=pid)

    assert rig.platform.observe([launch])[0].reason is Reason.LOST
    assert not gone(bystander)
    bystander.kill()


def test_a_job_whose_supervisor_died_before_noting_its_pid_is_found_and_killed(rig):
    launch, write = unsupervised(rig)
    with subprocess.Popen(
        ["env", *marks(launch).split(), "sleep", "60"], start_new_session=True
    ) as job:
        rig.wait(lambda: psutil.Process(job.pid).name() == "sleep")
        write()

        assert seen(rig, launch, Phase.ENDED).reason is Reason.LOST
        assert job.poll() == -signal.SIGKILL


def test_a_job_that_cannot_be_spawned_takes_no_other_with_it(rig):
    launch = running(rig)

    with pytest.raises(Refused, match="no name in 'env' holds '='"):
        rig.run("true", env={"A=B": "c"})

    rig.end(launch.key, 0)
    assert seen(rig, launch, Phase.ENDED).exit_code == 0


@pytest.fixture
def fill_disk(rig):
    """Lets no file of a job's supervisor hold more than so many bytes."""
    if not hasattr(psutil.Process, "rlimit"):
        pytest.skip("Only Linux can set the limits of another process")

    def fill(launch, size):
        supervisor = rig.process(launch.key).parent()
        supervisor.rlimit(resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))

    return fill


def test_on_a_full_disk_a_new_job_waits_and_a_running_one_keeps_its_exit_code(rig, fill_disk):
    old, new = running(rig), prepared(rig)
    size = (rig.state / "process/jobs" / old.key.name).stat().st_size
    fill_disk(old, size - 1)

    with pytest.raises(Busy, match="Make room"):
        rig.platform.start(new)
    rig.end(old.key, 7)

    assert seen(rig, old, Phase.ENDED).exit_code == 7
    assert rig.times_run(new.key.run_id) == 0
    assert os.listdir(rig.state / "process/jobs") == [old.key.name]


def test_an_exit_code_that_the_disk_refuses_is_kept_until_there_is_room(rig, fill_disk):
    launch, other = running(rig), running(rig)
    process = rig.process(launch.key)
    fill_disk(other, 0)

    rig.end(launch.key, 7)
    rig.wait(lambda: not process.is_running())
    with pytest.raises(Busy):  # By its answer, the supervisor has tried to write the ending.
        rig.platform.start(prepared(rig))
    assert rig.platform.observe([launch])[0].phase is Phase.RUNNING
    fill_disk(other, resource.RLIM_INFINITY)

    assert seen(rig, launch, Phase.ENDED).exit_code == 7


def test_a_job_is_stopped_though_nothing_can_be_written(rig, monkeypatch):
    def no_room(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    launch = running(rig)
    with monkeypatch.context() as patch:
        patch.setattr(os, "write", no_room)
        rig.platform.stop(launch)

    ended = seen(rig, launch, Phase.ENDED)
    assert (ended.exit_code, ended.reason) == (128 + signal.SIGTERM, None)


def test_after_a_reboot_a_job_is_lost_and_whoever_has_its_pid_is_left_alone(rig):
    bystander, launch = running(rig), recorded(prepared(rig), None)
    facts = {"pid": rig.process(bystander.key).pid, "started": time.time() - 3600}
    (rig.state / "process/jobs" / launch.key.name).write_text(json.dumps(facts) + '\n{"end')

    assert rig.platform.observe([launch])[0].reason is Reason.LOST

    rig.end(bystander.key, 0)
    assert seen(rig, bystander, Phase.ENDED).exit_code == 0


def test_a_shutdown_that_signals_everything_still_records_the_exit_code(rig):
    launch = running(rig)

    rig.process(launch.key).parent().terminate()
    rig.end(launch.key, 6)

    assert seen(rig, launch, Phase.ENDED).exit_code == 6


def test_a_credential_named_as_a_secret_ends_the_job(rig, tmp_path, clock):
    rig.secrets = Vault(None, tmp_path, clock)
    rig.secrets.create("login", "registry", '{"server": "s", "username": "u", "password": "hush"}')
    rig.platform = rig.connect(rig.job().key.installation)

    with pytest.raises(Refused, match="'login'"):
        rig.run("true", secret_env={"TOKEN": "login"})


def test_a_job_sees_none_of_the_workers_credentials(rig, monkeypatch):
    monkeypatch.setenv("DISPATCHER_STORE", "dynamodb://runs")
    monkeypatch.setenv("DISPATCHER_SECRET_KEY", "hush")
    monkeypatch.setenv("TZ", "Europe/Paris")
    process = rig.process(running(rig).key)

    for env in (process.environ(), process.parent().environ()):
        assert env["TZ"] == "Europe/Paris"
        assert not [name for name in env if name.startswith("AWS_")]
        assert not {"DISPATCHER_STORE", "DISPATCHER_SECRET_KEY"} & env.keys()


def test_python_is_the_one_on_the_path_or_else_the_workers_own(rig, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert rig.run("python", "-c", "import sys; print(sys.prefix)")[1] == sys.prefix + "\n"

    (tmp_path / "python").symlink_to("/bin/echo")

    assert rig.run("python", "mine")[1] == "mine\n"


def test_a_job_starts_where_it_was_deployed_from_if_this_host_has_that(rig, tmp_path):
    def directory(folder, **variables):
        launch = running(rig, rig.job(folder=str(folder), variables=variables))
        return rig.process(launch.key).cwd()

    assert directory(tmp_path) == str(tmp_path)
    assert directory(tmp_path, working_dir="marks") == str(tmp_path / "marks")
    assert directory(tmp_path / "only-in-ci") == os.getcwd()


def test_a_job_starts_in_the_workers_directory_or_its_own(rig, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    assert rig.run("pwd")[1] == f"{tmp_path}\n"
    assert rig.run("pwd", working_dir="marks")[1] == f"{tmp_path}/marks\n"


@pytest.mark.parametrize(
    ("command", "variables", "complaint"),
    [
        ("no-such-program", {}, "'no-such-program'.* not found on here. Install it"),
        ("true", {"working_dir": "/no/such"}, "no directory '/no/such'.*'working_dir'"),
        (__file__, {}, "Permission denied.*Make it executable"),
    ],
    ids=["program", "directory", "permission"],
)
def test_a_job_that_cannot_start_is_refused_and_leaves_nothing(rig, command, variables, complaint):
    job = rig.job(command=[command], variables=variables)
    launch = prepared(rig, job)

    with pytest.raises(Refused, match=complaint):
        rig.platform.start(launch)

    assert rig.platform.observe([launch])[0].phase is Phase.MISSING
    assert [finding for finding in rig.platform.check(job) if not finding.ok and finding.fix]


def test_a_folder_that_cannot_be_written_makes_jobs_wait(rig):
    rig.state.write_text("not a folder")

    with pytest.raises(Busy, match="DISPATCHER_HOME"):
        rig.platform.start(prepared(rig))


def test_a_missing_secret_is_refused_by_name(rig):
    with pytest.raises(Refused, match="'token'"):
        rig.run("true", secret_env={"TOKEN": "token"})


@pytest.mark.parametrize("command", [None, ["echo", "a\0b"], ["echo", "\ud800"], [""]])
def test_a_command_that_could_never_run_is_refused_early(rig, command):
    with pytest.raises(InvalidInput, match="command"):
        DRIVER.render(rig.job(command=command))


def test_a_printed_secret_reaches_neither_the_disk_nor_the_stream(rig, caplog):
    caplog.set_level(logging.INFO, "dispatcher.output")
    rig.store_secret("key", "first-half\nsecond-half")

    _, output = rig.run("sh", "-c", 'echo "key: $KEY."', secret_env={"KEY": "key"})

    assert output == "key: [redacted].\n"
    assert rig.wait(lambda: caplog.messages) == ["brisk-otter | key: [redacted]."]
    assert not [p for p in rig.state.rglob("*") if p.is_file() and b"-half" in p.read_bytes()]


@given(st.lists(st.text("ab.", max_size=5), max_size=8))
def test_secrets_are_masked_however_the_output_is_split(tmp_path, pieces):
    def kept(chunks):
        log = Log(str(tmp_path / "log"), ["aba", "abab.", "bb"], "*")
        return b"".join(log.write(chunk.encode()) for chunk in chunks) + log.write(b"", last=True)

    assert kept(pieces) == kept(["".join(pieces)])
    assert b"aba" not in kept(pieces)
    assert b"bb" not in kept(pieces)


KEY_LINES = base64.encodebytes(Random(0).randbytes(600)).decode().split()
KEY = "\n".join(["-----BEGIN KEY-----", *KEY_LINES, "-----END KEY-----", ""])
SPELLINGS = sorted(form.encode() for form in forms(KEY))
EVERY_BYTE = bytes(range(256))


def masked_plainly(data, secrets):
    """Tries every secret at every position."""
    kept, shown_from = b"", 0
    for start in range(len(data)):
        if sizes := [len(secret) for secret in secrets if data.startswith(secret, start)]:
            kept += b"*" * (start >= shown_from)
            shown_from = max(shown_from, start + max(sizes))
        elif start >= shown_from:
            kept += data[start : start + 1]
    return kept


@given(
    st.lists(
        st.sampled_from([*SPELLINGS, EVERY_BYTE, KEY[:200].encode(), KEY[-200:].encode()])
        | st.binary(max_size=60),
        max_size=6,
    ),
    st.integers(1, 1500),
)
def test_each_spelling_of_a_key_is_masked_wherever_it_lies_and_is_split(parts, size):
    masker, data = Masker(SPELLINGS, b"*"), EVERY_BYTE + b"".join(parts)

    kept = [masker.feed(data[start : start + size]) for start in range(0, len(data), size)]

    assert b"".join(kept) + masker.feed(b"", last=True) == masked_plainly(data, SPELLINGS)


def test_a_secret_just_long_enough_to_be_sampled_is_found_at_every_offset():
    for size in (62, 63, 64):
        secrets = [line[:size].encode() for line in KEY_LINES[:-1]]
        for offset in range(60):
            before = EVERY_BYTE + b" " * offset
            assert Masker(secrets, b"*").feed(before + secrets[0], last=True) == before + b"*"


def test_secrets_that_overlap_leave_nothing_of_each_other():
    assert Masker([b"one-two", b"two-three"], b"*").feed(b"(one-two-three)") == b"(*)"


def test_output_that_cannot_begin_a_secret_is_not_held_back():
    assert Masker(SPELLINGS, b"*").feed(b"Loading... ") == b"Loading... "


def test_output_is_streamed_by_the_line_unless_that_is_turned_off(rig, caplog):
    caplog.set_level(logging.INFO, "dispatcher.output")
    rig.run("echo", "quiet", stream_output=False)

    rig.run("sh", "-c", r"printf 'one\n\377two' >&2", name="mine")

    rig.wait(lambda: len(caplog.messages) == 2)
    assert caplog.messages == ["mine | one", "mine | \ufffdtwo"]


def test_only_the_end_of_endless_output_is_kept(rig):
    flood = f"yes | head -c {4 * LOG_PART_BYTES}; echo the end"

    _, output = rig.run("sh", "-c", flood, stream_output=False)

    assert output.endswith("y\nthe end\n")
    assert 0.8 * LOG_PART_BYTES < len(output) <= 2 * LOG_PART_BYTES


def test_logs_outlive_their_job_until_they_are_old(rig):
    old, recent, alive = running(rig), running(rig), running(rig)
    for launch in (old, recent, alive):
        rig.say(launch.key, "hello")
        rig.wait(lambda: rig.platform.logs(launch))  # noqa: B023
    long_ago = time.time() - LOG_AGE.total_seconds() - 1
    for launch in (old, alive):
        os.utime(rig.state / f"process/logs/{launch.key.name}.log", (long_ago, long_ago))

    rig.platform.remove(old)
    rig.platform.remove(recent)
    rig.platform.list_jobs(old.plan.place)

    assert [rig.platform.logs(one) for one in (recent, alive)] == ["hello\n", "hello\n"]
    with pytest.raises(DispatcherError, match="pruned after 7 days"):
        rig.platform.logs(old)


def test_another_host_knows_nothing_of_a_job_and_says_where_it_is(rig):
    launch, elsewhere = finished(rig), rig.connect(INSTALLATION, host="there")

    assert elsewhere.observe([launch])[0].phase is Phase.UNKNOWN
    with pytest.raises(DispatcherError, match="on the host 'here'"):
        elsewhere.logs(launch)


def test_a_watcher_hears_when_a_job_ends(rig):
    heard = Event()
    rig.platform.watch(heard.set)
    launch = running(rig)
    assert not heard.is_set()

    rig.end(launch.key, 0)

    rig.wait(heard.is_set)
    assert rig.platform.observe([launch])[0].phase is Phase.ENDED


def test_launches_that_are_sent_together_start_or_fail_each_by_itself(rig):
    commands = [["true"], ["no-such-program"], ["sh", "-c", "exit 3"]]
    first, missing, last = (prepared(rig, rig.job(command=command)) for command in commands)

    answers = [rig.platform.begin_start(launch) for launch in (first, missing, last, first)]

    assert answers[3]().handle == answers[0]().handle != answers[2]().handle
    with pytest.raises(Refused, match="no-such-program"):
        answers[1]()
    assert [seen(rig, launch, Phase.ENDED).exit_code for launch in (first, last)] == [0, 3]
    assert rig.platform.observe([missing])[0].phase is Phase.MISSING


def test_requests_and_replies_that_fill_their_pipes_do_not_wait_for_each_other(rig):
    launches = [prepared(rig, rig.job(command=["x" * 70_000])) for _ in range(4)]

    for answer in [rig.platform.begin_start(launch) for launch in launches]:
        with pytest.raises(Refused):
            answer()


def test_a_supervisor_that_takes_no_more_requests_is_given_up_on(rig, monkeypatch):
    supervisor = rig.process(running(rig).key).parent()
    launch = prepared(rig, rig.job(command=["no-such-program", "x" * 100_000]))
    supervisor.suspend()
    try:
        with monkeypatch.context() as patch:
            patch.setattr(supervisor_client, "READ_TIMEOUT_SECONDS", 0.05)
            with pytest.raises(DispatcherError, match="did not answer"):
                rig.platform.start(launch)

        assert rig.run("true")[0].exit_code == 0
    finally:
        supervisor.resume()
