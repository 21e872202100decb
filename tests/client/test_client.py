"""The Python API, where it promises more than the commands show."""

import re
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timedelta
from pathlib import Path

import pytest

import dispatcher
from dispatcher import Client, InUse, InvalidInput, NotFound, State
from dispatcher.client.writes import bulk_runs
from dispatcher.engine.logs.reading import rest_of
from dispatcher.model.runs.logs import Position
from dispatcher.platforms.protocol import GAP
from dispatcher.store.protocol import ANY, Put
from dispatcher.store.schema import layout
from dispatcher.store.schema.encoding import Corrupt

PAGE = Path(__file__).parents[2] / "docs/reference/python.md"
DELETES = {
    "deployment": lambda client, **force: client.deployments.delete("job", **force),
    "queue": lambda client, **force: client.queues.delete("pool/bulk", **force),
    "pool": lambda client, **force: client.pools.delete("pool", **force),
}


@pytest.mark.parametrize("delete", DELETES.values(), ids=DELETES)
def test_a_forced_delete_strands_no_run_job_or_slot(either_world, delete):
    world = either_world
    job = {"name": "job", "queue": "bulk", "tags": ["db"], "schedules": [{"interval": 60}]}
    world.deploy(job, pool={"concurrency_limit": 2}, limits={"db": 5})
    running = world.submit()
    world.tick()
    unrecorded = world.submit()
    world.tick(dying_at="after start")
    ids = [running, unrecorded, world.submit(), world.submit(start_in=timedelta(days=1))]
    with pytest.raises(InUse, match="cancels 4 unfinished"):
        delete(world.client)

    delete(world.client, force=True)
    for _ in range(3):
        world.outlast_the_lease()
        world.tick()

    assert world.states(ids) == [State.CANCELLED] * 4
    assert len(world.runs()) == 4
    assert world.platform.live() == []
    assert world.slots_taken() == {}


def test_a_deleted_deployments_runs_can_still_be_listed(world):
    world.deploy()
    id = world.submit()
    world.client.deployments.delete("job", force=True)

    assert [run.id for run in world.runs(deployment="job")] == [id]
    with pytest.raises(NotFound):
        world.runs(deployment="never")


def test_threads_that_share_a_client_and_a_key_make_one_run(tmp_path):
    client = Client(tmp_path / "store.db")
    client.pools.create("laptop", "process")
    client.deploy({"deployments": [{"name": "job", "command": "true", "work_pool": "laptop"}]})

    with ThreadPoolExecutor(8) as threads:
        runs = list(
            threads.map(lambda _: client.runs.submit("job", idempotency_key="k"), range(16))
        )

    assert {run.id for run in runs} == {run.id for run in client.runs.ls()} == {runs[0].id}


def test_waiting_ends_with_the_run_or_the_timeout(world):
    world.deploy()
    id = world.submit()
    world.tick()
    with pytest.raises(TimeoutError):
        world.client.runs.wait(id, timeout=3)

    world.finish()

    assert world.client.runs.wait(id).state is State.COMPLETED


def test_a_time_with_no_zone_is_refused(world):
    world.deploy()
    runs, naive = world.client.runs, datetime.fromisoformat("2027-01-05")
    id = world.submit()

    for call in (
        lambda: runs.submit("job", start_at=naive),
        lambda: runs.ls(since=naive),
        lambda: runs.reschedule(id, naive),
        lambda: world.client.schedules.preview("job", after=naive),
    ):
        with pytest.raises(InvalidInput, match="zone"):
            call()


def test_a_rescheduled_instant_keeps_its_time_and_its_patience(world):
    world.deploy({"name": "job", "max_lateness_seconds": 60, "schedules": [{"cron": "1 12 * * *"}]})
    world.client.pools.pause("pool")
    world.advance(seconds=30)
    world.tick()
    [run] = world.runs()

    world.client.runs.reschedule(run.id, world.clock.now() + timedelta(hours=1))
    world.client.pools.resume("pool")
    world.tick()
    assert world.state_of(run.id) is State.SCHEDULED
    world.advance(hours=1)
    world.tick()

    assert world.state_of(run.id) is State.RUNNING
    assert world.run(run.id).scheduled_time == run.scheduled_time


def test_a_pool_change_that_would_break_a_deployment_is_refused(world):
    world.deploy({"name": "job", "variables": {"memory": 8192}})

    with pytest.raises(InvalidInput, match="'job'"):
        world.client.pools.update("pool", job_variables={"image": "job", "cpu": 256})

    assert "cpu" not in world.client.pools.get().job_variables


def test_the_doctor_checks_alike_jobs_once_and_outlives_a_broken_platform(world):
    world.deploy({"name": "a"}, {"name": "b"}, {"name": "c", "variables": {"image": "other"}})
    world.tick()
    checked = []
    world.platform.check = lambda job: checked.append(job.variables["image"]) or 1 / 0

    failed = {finding.subject for finding in world.client.doctor() if not finding.ok}

    assert checked == ["job:1", "other"]
    assert failed == {"Platform"}


@pytest.mark.parametrize(
    ("seen", "text", "new"),
    [
        ("a\n", "a\na\n", "a\n"),
        ("a\nb\nc\n", "b\nc\nd\n", "d\n"),
        ("x\nb\nc\nb\n", "b\nd\n", "d\n"),
        ("a\nb\n", "y\nz\n", f"{GAP}y\nz\n"),
        ("a\nb\n", "", ""),
        ("a\nb\n", "a\n", ""),
    ],
)
def test_what_is_new_in_a_log_follows_its_longest_overlap(seen, text, new):
    assert rest_of(text, Position().past(seen)) == new


def test_the_reference_has_every_public_name(world):
    page, client = PAGE.read_text(), world.client
    public = [name for name in dir(client) if name[0] != "_" and name != "using"]

    for name in dispatcher.__all__:
        assert f"`{name}" in page
    for name in public:
        part = getattr(client, name)
        members = [""] if callable(part) else [f".{m}" for m in dir(part) if m[0] != "_"]
        assert [member for member in members if f"`{name}{member}" not in page] == []


def test_the_references_example_runs(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    exec(re.search(r"```python\n(.*?)```", PAGE.read_text(), re.DOTALL)[1], {})

    assert "dispatcher worker start --pool laptop" in capsys.readouterr().out


def test_a_key_used_again_after_its_run_was_deleted_runs_every_attempt_afresh(world):
    world.platform.remove = lambda launch: None
    world.deploy({"name": "job", "retries": 1})

    for last_exit_code, state in [(0, State.COMPLETED), (1, State.FAILED)]:
        id = world.submit(idempotency_key="k")
        world.tick()
        world.finish(exit_code=1)
        world.finish(exit_code=last_exit_code)
        assert world.state_of(id) is state
        world.client.runs.delete(id)

    assert len(set(world.platform.started)) == 4


@pytest.mark.parametrize(("way", "what"), [("submit_many", 2), ("submit_each", {"day": [1, 2]})])
def test_a_key_whose_run_is_corrupt_says_so(world, way, what):
    world.deploy()
    submit = getattr(world.client.runs, way)
    key = layout.run_key(submit("job", what, idempotency_key="k")[1].id)
    world.store.commit([Put(key, ANY, "{")], "spoilt")

    with pytest.raises(Corrupt):
        submit("job", what, idempotency_key="k")


def test_the_job_of_a_run_with_a_key_has_a_name_that_cloud_run_takes(world):
    world.deploy()
    runs = [world.record(world.submit(idempotency_key=str(n))) for n in range(10)]

    retried = (run.but(attempt=99, submission=run.submission + 9_999) for run in runs)

    assert max(len(run.key("abcdef").name) for run in retried) <= 49


def test_a_run_submitted_with_exact_parameters_gets_none_of_the_deployments(world):
    world.deploy({"name": "job", "parameters": {"days": 7, "dry": True}})

    options = {"parameters": {"days": 1}}
    [run] = bulk_runs.create(world.runtime(), "job", 1, options, inherit_parameters=False)

    assert world.record(run.id).parameters == {"days": 1}
    assert world.record(world.submit(parameters={"days": 1})).parameters == {"days": 1, "dry": True}
