"""Deployments' versions, rolling back, and what a run says that it ran."""

import subprocess
from collections import Counter
from pathlib import Path

import pytest

from dispatcher import Client, InUse, InvalidInput, NotFound
from dispatcher.client.writes.rollback import rollback
from dispatcher.model.config.history import KEPT_VERSIONS
from tests.rig.shell import Shell, contents
from tests.rig.world import World
from tests.web.team import Team

SHA = "0123456789abcdef0123456789abcdef01234567"


def numbers(world):
    return [version.number for version in world.client.deployments.history("job")]


def launched(world, **options):
    run = world.submit(**options)
    world.tick()
    return world.run(run)


def test_each_change_is_a_version_and_a_pause_is_not(either_world):
    world, deployments = either_world, either_world.client.deployments
    job = {"name": "job", "schedules": [{"slug": "s", "cron": "0 1 * * *"}]}
    world.deploy(job)
    deployments.pause("job")
    world.client.schedules.pause("job", "s")
    assert world.deploy(job).changes == ()
    assert world.deploy(job | {"retries": 1}).deployments[0].version_number == 2
    deployments.set_concurrency_limit("job", 3)

    assert [
        (v.number, v.current, *map(str, v.differences)) for v in deployments.history("job")
    ] == [
        (3, True, "~ concurrency_limit: null -> 3"),
        (2, False, "~ retries: 0 -> 1"),
        (1, False),
    ]


def test_history_is_bounded_and_a_number_is_never_used_again(world):
    world.deploy()
    for limit in range(KEPT_VERSIONS + 1):
        world.client.deployments.set_concurrency_limit("job", limit)
    assert numbers(world) == list(range(KEPT_VERSIONS + 2, 2, -1))
    with pytest.raises(NotFound, match="holds versions 3 to 52"):
        world.client.deployments.rollback("job", 2)

    world.client.deployments.delete("job")
    world.deploy()
    assert numbers(world) == [KEPT_VERSIONS + 3]


def test_a_rollback_is_a_new_version_that_keeps_pauses_and_the_owner(world):
    schedules = [{"slug": "a", "cron": "0 1 * * *"}, {"slug": "b", "cron": "0 2 * * *"}]
    world.deploy({"name": "job", "schedules": schedules, "paused": False})
    world.client.schedules.pause("job", "b")
    world.deploy({"name": "job", "schedules": schedules, "command": "bad"})
    world.client.schedules.resume("job", "b")
    world.deploy({"name": "job", "schedules": schedules, "command": "worse"})
    world.client.deployments.pause("job")
    world.client.schedules.pause("job", "a")

    world.client.deployments.rollback("job", 2)

    job = world.client.deployments.get("job")
    assert (job.command, job.paused, job.project, job.version_number) == ("bad", True, "project", 4)
    assert [schedule.active for schedule in job.schedules] == [False, True]
    assert world.client.deployments.history("job")[0].restores == 2
    assert not any("project" in w for w in world.client.deployments.rollback("job").warnings)
    pruned = world.deploy({"name": "other"}, prune=True, strict=True)
    assert ("delete", "job") in [(change.action, change.name) for change in pruned.changes]


def test_a_rollback_leaves_alone_another_deployment_with_the_earlier_entrypoint(world):
    deployments = world.client.deployments
    old = {"name": "daily", "command": None, "entrypoint": "old.py:etl"}
    moved = old | {"entrypoint": "new.py:etl"}
    world.deploy(old)
    world.deploy(moved)
    world.deploy(moved, old | {"flow_name": "other", "retries": 3})
    before = deployments.get("other/daily")

    deployments.rollback("etl/daily")

    assert deployments.get("other/daily") == before
    assert deployments.get("etl/daily").entrypoint == "old.py:etl"


def test_a_rollback_repeats_no_instant(world):
    for schedule in ({"cron": "* * * * *"}, {"interval": 60, "anchor_date": "2020-01-01"}, None):
        if schedule:
            world.deploy({"name": "job", "schedules": [schedule]})
        else:
            world.client.deployments.rollback("job")
        world.advance(minutes=2)
        world.tick()

    assert list(Counter(run.scheduled_time for run in world.runs()).values()) == [1] * 6


def test_a_rollback_is_checked_as_a_deploy_is(world):
    world.deploy({"name": "job", "triggers": [{"after": "other"}]}, {"name": "other"})
    world.deploy({"name": "job"}, {"name": "other", "triggers": [{"after": "job"}]})
    before = contents(world.store)

    with pytest.raises(InvalidInput, match="would start each other for ever"):
        world.client.deployments.rollback("job")
    assert contents(world.store) == before


def test_a_rollback_shows_its_plan_asks_and_does_only_what_it_showed(world):
    cli = Shell(world)
    world.deploy()
    assert "no earlier version" in cli.refused("deployment rollback job --yes")
    world.deploy({"name": "job", "retries": 2})

    declined = cli.run("deployment rollback job", typed="n\n")
    assert "~ retries: 2 -> 0" in declined.out
    assert "only settings go back" in declined.err
    assert numbers(world) == [2, 1]

    assert "as version 3" in cli("deployment rollback job", typed="y\n")
    assert "rollback to 1" in cli("deployment history job")
    with pytest.raises(InUse, match="changed by someone else"):
        rollback(world.runtime(), "job", None, dry_run=False, seen=2)


def test_each_attempt_names_the_version_and_the_commit_that_it_ran(world):
    def deploy(**at):
        pull = [{"git_clone": {"repository": "https://git.example/a", **at}}]
        world.deploy({"name": "job", "retries": 1, "pull": pull})

    deploy(commit_sha=SHA)
    run = launched(world)
    assert (run.deployment_version, run.commit) == (1, SHA)
    deploy(branch="main")
    world.finish(exit_code=1)
    world.tick()

    run = Shell(world).json("flow-run inspect", run.id)
    assert [(a["deployment_version"], a["commit"]) for a in run["attempts"]] == [
        (1, SHA),
        (2, None),
    ]
    assert (run["deployment_version"], run["commit"]) == (2, None)


@pytest.fixture
def built(world, tmp_path, monkeypatch):
    """Deploys from a real repository. Docker's part is left out."""
    (folder := tmp_path / "repository").mkdir()
    monkeypatch.chdir(folder)

    def docker(arguments, variables, **options):
        Path(arguments[-2].removeprefix("--iidfile=")).write_text("sha256:1")

    monkeypatch.setattr("dispatcher.manifest.steps.images._docker", docker)
    Path("dispatcher.yaml").write_text("""
        work_pools: [{name: pool, type: "ecs:push"}]
        build: [{build_docker_image: {id: b, image_name: job, tag: "{{ $TAG }}"}}]
        deployments: [{name: job, command: run, job_variables: {image: "{{ b.image }}"}}]
    """)
    git = "git init -q && git add . && git -c user.name=a -c user.email=a@a.example commit -qm a"
    head = subprocess.check_output(f"{git} && git rev-parse HEAD", shell=True, text=True).strip()

    def deploy(tag=head[:8], **options):
        monkeypatch.setenv("TAG", tag)
        world.client.deploy(**options)
        return head

    return deploy


def test_a_run_names_the_commit_in_its_image_unless_it_was_given_another_image(world, built):
    head = built()
    assert launched(world).commit == head
    assert launched(world, job_variables={"image": "job:other"}).commit is None
    assert world.client.deploy(dry_run=True, outputs={"b.image": f"job:{head[:8]}"}).changes == ()


def test_no_commit_is_claimed_for_a_tag_that_moves_or_an_image_built_elsewhere(world, built):
    head = built("latest")
    assert launched(world).commit is None
    built(outputs={"b.image": f"job:{head}"})
    assert launched(world).commit is None


def test_no_commit_is_claimed_once_a_dirty_tree_has_taken_the_tag(world, built):
    head = built()
    Path("untracked.py").touch()
    built()
    assert launched(world).commit is None
    history = world.client.deployments.history("job")
    assert [(each.deployed_from, each.dirty) for each in history] == [(head, True), (head, False)]

    world.client.deployments.rollback("job", 1)
    assert launched(world).commit is None


def test_the_api_makes_versions_and_it_and_the_page_say_what_a_run_ran(sqlite_store, clock):
    world = World(sqlite_store, clock, "process")
    world.deploy()
    team = Team(world)
    api, id = team.token("deployer", name="ci"), world.client.deployments.get("job").id
    pull = [{"git_clone": {"repository": "https://git.example/a", "commit_sha": SHA}}]
    api(f"PATCH /deployments/{id}", {"pull_steps": pull}, 204)
    assert world.client.deployments.history("job")[0].actor == "token:ci"

    run = launched(world)

    found = api(f"GET /flow_runs/{run.id}")
    assert (found["deployment_version"], found["commit"]) == ("2", SHA)
    page = team.person("ana", "viewer").send("GET", f"/runs/{run.id}").text
    assert "<dt>Version</dt><dd>2</dd>" in page
    assert f"<dt>Commit</dt><dd><code>{SHA[:12]}</code>" in page


def test_history_moves_with_its_store(world, tmp_path):
    world.deploy()
    world.deploy({"name": "job", "retries": 2})
    world.client.store.export_to(tmp_path / "all.jsonl")
    other = Client(tmp_path / "other.db")
    other.store.import_from(tmp_path / "all.jsonl")

    assert other.deployments.history("job") == world.client.deployments.history("job")
    assert other.deployments.rollback("job").deployments[0].version_number == 3
