"""A deploy changes and prunes only what its own project owns."""

import json
import re
import shutil
import subprocess
from datetime import timedelta
from pathlib import Path

import pytest

from dispatcher import Client
from dispatcher.errors import InvalidInput
from dispatcher.model.config import projects
from dispatcher.model.config.workers import Tick
from dispatcher.store.protocol import ANY, Key, Put, Range
from dispatcher.store.schema import encoding, layout
from tests.rig.shell import contents
from tests.rig.world import Died, Fuse

POOL = {"name": "prod", "type": "process"}
TOPIC = "arn:aws:sns:us-east-1:123456789012:"


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def project(*deployments, name=None, pool=POOL, **keys):
    jobs = [{"name": job, "command": "true", "work_pool": "prod"} for job in deployments]
    return {"name": name, "work_pools": [pool] if pool else [], "deployments": jobs, **keys}


def extras(word):
    """A tag limit, a notification and a queue, all of that name."""
    return {
        "concurrency_limits": {word: 1},
        "notifications": [{"name": word, "sns": TOPIC + word}],
        "pool": POOL | {"queues": [word]},
    }


def write(folder, *deployments, file="dispatcher.yaml", **keys):
    Path(folder).mkdir(parents=True, exist_ok=True)
    (path := Path(folder, file)).write_text(json.dumps(project(*deployments, **keys)))
    return path


def git(folder, *arguments):
    user = ["-c", "user.name=Test", "-c", "user.email=test@example.invalid"]
    subprocess.run(["git", *user, *arguments], cwd=folder, check=True, capture_output=True)


def commit(folder, remote=None):
    git(folder, "init")
    git(folder, "add", ".")
    git(folder, "commit", "-m", f"Start {folder}")
    if remote:
        git(folder, "remote", "add", "origin", remote)


def stored(world):
    client = world.client
    return {
        *(f"deployment {found.name}" for found in client.deployments.ls()),
        *(f"limit {found.tag}" for found in client.limits.ls()),
        *(f"notification {found.name}" for found in client.notifications.ls()),
        *(f"pool {found.name}" for found in client.pools.ls()),
        *(f"queue {found.name}" for found in client.queues.ls() if found.name != "default"),
    }


def deleted(result):
    return {change.name for change in result.changes if change.action == "delete"}


def doubts(result):
    return [warning for warning in result.warnings if warning.startswith(("This rep", "Keeping"))]


def forget_owners(world):
    """Leaves what a program that keeps no Ownership would have stored."""
    record_store = world.runtime().db._records
    record_store.commit(
        [layout.erase(item.key) for item in record_store.items(Range(layout.OWNERSHIPS))]
    )


@pytest.mark.parametrize("name", [None, "jobs"])
@pytest.mark.parametrize("history", ["none", "one repository", "no owners kept"])
def test_prune_spares_a_project_that_is_called_the_same(world, name, history):
    sales = write("all/sales/jobs", "leads", name=name, **extras("crm"))
    finance = write("all/finance/jobs", "ledger", name=name)
    if history == "one repository":
        commit("all")
    world.client.deploy(sales)
    if history == "no owners kept":
        forget_owners(world)
    before = stored(world)

    for _ in range(2):
        world.client.deploy(finance, prune=True)

    assert stored(world) == before | {"deployment ledger"}


@pytest.mark.parametrize("name", [None, "shop"])
def test_a_project_prunes_all_that_it_has_stopped_declaring(world, name):
    spare = {"work_pools": [POOL | {"queues": ["crm"]}, POOL | {"name": "spare"}]}
    world.client.deploy(write("jobs", "a", "b", name=name, **extras("crm") | spare))
    world.client.queues.create("prod/by-hand")
    world.client.limits.set("by-hand", 1)

    result = world.client.deploy(write("jobs", "a", name=name), prune=True)

    assert stored(world) == {"deployment a", "pool prod", "queue by-hand", "limit by-hand"}
    assert doubts(result) == []


def test_a_pool_is_not_pruned_from_under_the_queue_of_another_project(world):
    world.client.deploy(project(name="crm", pool=POOL | {"queues": [{"name": "crm"}]}))
    world.client.deploy(project(name="shop"), take_over=True)

    world.client.deploy({"name": "shop", "concurrency_limits": {"db": 1}}, prune=True)

    assert stored(world) == {"pool prod", "queue crm", "limit db"}

    world.client.deploy({"name": "crm", "concurrency_limits": {"db": 1}}, prune=True)
    world.client.deploy({"name": "shop", "concurrency_limits": {"db": 1}}, prune=True)

    assert stored(world) == {"limit db"}


def test_a_queue_that_is_made_again_by_hand_is_not_pruned(world):
    world.client.deploy(project(name="shop", **extras("crm")))
    world.client.queues.delete("crm")
    world.client.queues.create("prod/crm")

    world.client.deploy(project(name="shop"), prune=True)

    assert stored(world) == {"pool prod", "queue crm"}


@pytest.mark.parametrize(
    ("subject", "keys"),
    [
        ("deployment 'nightly'", project("nightly", pool=None)),
        ("pool 'prod'", project(pool=POOL | {"concurrency_limit": 1})),
        ("queue 'prod/team'", project(pool=POOL | {"queues": [{"name": "team", "paused": True}]})),
        (
            "queue 'prod/default'",
            project(pool=POOL | {"queues": [{"name": "default", "concurrency_limit": 0}]}),
        ),
        ("limit 'team'", {"concurrency_limits": {"team": 9}}),
        ("limit 'team'", {"concurrency_limits": {"team": None}}),
        ("notification 'team'", {"notifications": [{"name": "team", "sns": TOPIC + "other"}]}),
    ],
)
def test_what_another_project_owns_is_refused_until_it_is_taken_over(world, cli, subject, keys):
    cli("deploy", write("a", "nightly", name="sales", **extras("team")))
    (finance := Path("finance.yaml")).write_text(json.dumps(keys | {"name": "finance"}))
    before = contents(world.store)

    error = cli.refused("deploy", finance)

    assert f"The {subject} belongs to project 'sales'" in error
    assert "--take-over" in error
    assert cli.refused("deploy --dry-run", finance) == error
    assert "Would" in cli("deploy --dry-run --take-over", finance)
    assert contents(world.store) == before
    assert cli.json("deploy --take-over", finance)["changes"]
    assert cli.json("deploy", finance)["changes"] == []


def test_the_remedy_takes_over_for_the_file_that_was_refused(cli):
    cli("deploy", write("sales", "nightly", name="sales"))
    write(".", "nightly", "other", name="here")
    finance = write("finance dept", "nightly", name="finance")

    cli(re.search("`dispatcher (.*)`", cli.refused("deploy", finance))[1])

    assert [(d["name"], d["project"]) for d in cli.json("deployment ls")] == [
        ("nightly", "finance")
    ]


def test_a_deployment_made_by_flags_is_checked_against_the_stores_pool(cli):
    def needing(secret):
        return POOL | {"job_variables": {"env": {"A": {"secret": secret}}}}

    cli("deploy", write(".", pool=needing("stored")))
    write(".", pool=needing("only-in-the-file"))
    Path("f.py").write_text("def f(): pass")

    warnings = str(cli.json("deploy f.py:f --name adhoc")["warnings"])

    assert ("named 'stored'" in warnings, "only-in-the-file" in warnings) == (True, False)


def test_taking_over_takes_only_what_is_declared(world):
    world.client.deploy(sales := write("sales/jobs", "nightly", "leads"))

    world.client.deploy(write("finance/jobs", "nightly"), take_over=True, prune=True)
    world.client.deploy(write(sales.parent, "leads"), prune=True)

    assert stored(world) == {"pool prod", "deployment nightly", "deployment leads"}


@pytest.mark.parametrize(
    "layout", ["names", "one repository", "two repositories", "namesakes", "one folder"]
)
def test_two_projects_cannot_replace_each_others_main_and_prod(world, layout):
    def main(folder, **keys):
        path = write(folder, **keys)
        job = {"name": "prod", "entrypoint": "flow.py:main"}
        path.write_text(json.dumps(json.loads(path.read_text()) | {"deployments": [job]}))
        return path

    if layout == "one folder":
        sales, finance = (main("all", file=f"{team}.yaml") for team in ("sales", "finance"))
    else:
        sales, finance = (
            main(f"all/{team}/jobs", name={"names": team, "namesakes": "jobs"}.get(layout))
            for team in ("sales", "finance")
        )
    if layout == "one repository":
        commit("all")
    if layout in ("two repositories", "namesakes"):
        commit(sales.parent)
        commit(finance.parent)
    world.client.deploy(sales)

    with pytest.raises(InvalidInput, match=r"'main/prod' belongs to project .*sales"):
        world.client.deploy(finance)


def test_no_step_runs_for_a_deploy_that_will_be_refused(world):
    world.client.deploy(project("nightly", name="sales"))
    step = {"prefect.deployments.steps.run_shell_script": {"script": "touch pushed"}}

    with pytest.raises(InvalidInput, match="belongs to"):
        world.client.deploy(write(".", "nightly", name="finance", build=[step]))

    assert not Path("pushed").exists()


def test_what_two_projects_declare_alike_is_shared_until_the_last_lets_go(world):
    def deploy(name, prune=False, **keys):
        return world.client.deploy(project(name=name, **keys), prune=prune)

    deploy("sales", **extras("team"))
    assert deploy("finance", **extras("team")).changes == ()
    everything = stored(world)
    for name, other in (("sales", "finance"), ("finance", "sales")):
        with pytest.raises(InvalidInput, match=f"pool 'prod' belongs to project '{other}'"):
            deploy(name, pool=POOL | {"concurrency_limit": 1})

    (warning,) = doubts(deploy("sales", prune=True, pool=None))
    assert "'finance'" in warning
    assert stored(world) == everything

    deploy("finance", prune=True, pool=None)
    assert stored(world) == set()


def test_a_shared_pool_that_was_changed_by_hand_is_still_shared(world):
    for name in ("sales", "finance"):
        world.client.deploy(project(name=name))
    world.client.pools.create("prod", "process", overwrite=True, concurrency_limit=3)

    with pytest.raises(InvalidInput, match="belongs to"):
        world.client.deploy(project(name="hr", pool=POOL | {"concurrency_limit": 3}))
    world.client.deploy(project(name="finance"))

    assert world.client.pools.get("prod").concurrency_limit is None


def test_a_project_that_only_uses_a_pool_leaves_it_to_the_other(world):
    for name in ("sales", "finance"):
        world.client.deploy(project(name, name=name))
    world.client.deploy(project("sales", name="sales", pool=None), prune=True)

    world.client.deploy(project("finance", name="finance", pool=POOL | {"concurrency_limit": 3}))

    assert world.client.pools.get("prod").concurrency_limit == 3


def test_a_deployment_made_by_flags_leaves_the_files_pool_and_limit_alone(world, cli):
    cli("deploy", write(".", "a", **extras("crm")))
    cli("concurrency-limit create crm 7")

    result = cli.json("deploy f.py:f --name adhoc")

    assert [change["name"] for change in result["changes"]] == ["f/adhoc"]
    assert any("limit 'crm' differs" in warning for warning in result["warnings"])
    cli("deploy --prune", write("."))
    assert stored(world) == {"pool prod", "deployment f/adhoc"}


def test_a_deployment_made_by_flags_brings_the_files_pool_as_the_files(world, cli):
    write(".", name="shop", **extras("crm"))

    cli("deploy f.py:f --name adhoc")

    assert cli.json("notification ls")[0]["project"] == "shop"
    cli("deploy --prune", write(".", name="shop"))
    assert stored(world) == {"pool prod", "deployment f/adhoc"}


def test_flags_and_serve_cannot_replace_another_projects_deployment(world, cli):
    world.client.deploy(project("f/prod", name="sales"))
    write(".", name="finance")
    assert "'sales'" in cli.refused("deploy f.py:f --name prod")

    write(".", "f/prod", name="finance")
    assert "dispatcher deploy --take-over" in cli.refused("serve --until-idle")


@pytest.mark.parametrize("name", [None, "shop"])
@pytest.mark.parametrize(
    "remote",
    [
        "https://ci:p@ss/w0rd@git.example.invalid/Acme/shop",
        "ssh://git@git.example.invalid:22/acme/shop.git/",
        None,
    ],
)
def test_another_checkout_of_a_repository_is_the_same_project(world, tmp_path, name, remote):
    laptop = write("laptop/jobs", "a", "b", name=name, **extras("crm"))
    commit("laptop", "git@git.example.invalid:acme/shop.git")
    git("laptop", "commit", "--allow-empty", "-m", "More")
    world.client.deploy(laptop)
    git(".", "clone", *(["--depth=1"] if remote else []), (tmp_path / "laptop").as_uri(), "build")
    if remote:
        git("build", "remote", "set-url", "origin", remote)
    ci = Client.using(world.runtime(host="runner"))

    result = ci.deploy(write("build/jobs", "a", name=name), prune=True)

    assert stored(world) == {"pool prod", "deployment a"}
    assert doubts(result) == []
    assert "w0rd" not in repr(contents(world.store))


def test_a_fork_deploys_with_a_warning_and_deletes_nothing(world):
    world.client.deploy(write("one", "a", "b", name="jobs"))
    commit("one", "https://git.example.invalid/sales/jobs")
    world.client.deploy("one")
    git(".", "clone", "one", "two")
    git("two", "remote", "set-url", "origin", "https://git.example.invalid/finance/jobs")

    result = world.client.deploy(write("two", "a", name="jobs"), prune=True)

    assert (deleted(result), len(doubts(result))) == (set(), 2)


def test_a_named_project_is_known_in_a_copy_that_has_no_repository(world):
    write("laptop", "a", "b", "c", name="shop")
    commit("laptop")
    world.client.deploy("laptop")

    assert doubts(world.client.deploy(write("build-1", "a", "b", name="shop"))) == []
    result = world.client.deploy(write("build-2", "a", name="shop"), prune=True)

    assert (deleted(result), doubts(result)) == ({"b", "c"}, [])


@pytest.mark.parametrize(("folder", "host"), [("copy/jobs", "here"), ("jobs", "runner")])
def test_what_may_be_a_copy_deploys_with_a_warning_and_deletes_nothing(world, folder, host):
    world.client.deploy(write("jobs", "a", "b", **extras("crm")))
    before = stored(world)
    keys = {"pool": POOL | {"concurrency_limit": 2}, "concurrency_limits": {"crm": None}}

    result = Client.using(world.runtime(host=host)).deploy(write(folder, "a", **keys), prune=True)

    assert stored(world) == before
    assert world.client.pools.get("prod").concurrency_limit == 2
    replaced, kept = doubts(result)
    assert "pool 'prod', deployment 'a'" in replaced
    assert "limit 'crm', deployment 'b', notification 'crm'" in kept


def test_a_file_that_is_moved_in_its_repository_still_deploys(world):
    write("repo/jobs", "a")
    commit("repo")
    world.client.deploy("repo/jobs")
    shutil.move("repo/jobs", "repo/etl")
    commit("repo")

    assert len(doubts(world.client.deploy("repo/etl"))) == 1
    assert doubts(world.client.deploy("repo/etl")) == []


def test_a_project_that_is_given_a_name_keeps_what_it_had(world):
    world.client.deploy(write("jobs", "a", "b", **extras("crm")))

    result = world.client.deploy(write("jobs", "a", name="shop"), prune=True)

    assert (stored(world), doubts(result)) == ({"pool prod", "deployment a"}, [])


def test_one_file_under_a_second_name_deploys_and_prunes_nothing_of_the_first(world):
    world.client.deploy(write("jobs", "a", "b", name="shop-prod"))

    result = world.client.deploy(write("jobs", "a", name="shop-dev"), prune=True)

    assert deleted(result) == set()
    assert all("'shop-prod'" in warning for warning in doubts(result))
    assert len(doubts(result)) == 2
    assert deleted(world.client.deploy(write("jobs", name="shop-dev"), prune=True)) == {"a"}


def test_mappings_with_no_name_replace_each_other_without_a_word(world):
    world.client.deploy(project("a", **extras("crm")))

    result = world.client.deploy(
        project("a", pool=POOL | {"concurrency_limit": 1}, concurrency_limits={"crm": None})
    )

    assert (deleted(result), result.warnings) == ({"crm"}, ())


def test_a_mapping_with_no_name_is_warned_and_takes_nothing_from_a_project(world):
    world.client.deploy(project("a", name="sales"))

    (warning,) = world.client.deploy(project("a")).warnings

    assert "deployment 'a', from project 'sales'" in warning
    with pytest.raises(InvalidInput, match="'sales'"):
        world.client.deploy(project("a", name="finance"))
    assert deleted(world.client.deploy(project(name="sales"), prune=True)) == set()


def test_with_no_owners_kept_a_folder_prunes_its_deployments_and_guesses_no_further(world):
    world.client.deploy(write("sales/jobs", "a", "b"))
    world.client.deploy(write("finance/jobs", **extras("books")))
    forget_owners(world)

    for gone in ({"b"}, set()):
        result = world.client.deploy(write("sales/jobs", "a"), prune=True)
        assert deleted(result) == gone
        assert "limit 'books', notification 'books'" in doubts(result)[0]


def test_with_no_owners_kept_a_name_that_is_no_folders_still_counts(world):
    world.client.deploy(write("laptop", "a", "b", name="shop", **extras("crm")))
    forget_owners(world)

    with pytest.raises(InvalidInput, match="'shop'"):
        world.client.deploy(write("other", "a", name="finance"))
    result = world.client.deploy(write("build", "a", name="shop"), prune=True)

    assert (deleted(result), doubts(result)) == ({"b", "crm"}, [])


def test_a_claim_is_void_once_a_program_that_keeps_none_replaces_the_record(world):
    world.client.deploy(write("sales/jobs", "a"))
    record_store = world.runtime().db._records
    replaced = record_store.config.read().deployment("a").but(folder="/finance/jobs")
    record_store.config.write(record_store.config.read(), [[record_store.put(replaced)]])

    assert deleted(world.client.deploy(write("sales/jobs"), prune=True)) == set()


def test_a_shared_limit_stays_shared_when_a_program_that_keeps_no_claims_deploys_it(world):
    for name in ("sales", "finance"):
        world.client.deploy(project(name, name=name, **extras("team")))
    record_store = world.runtime().db._records
    relabelled = record_store.config.read().tag_limits["team"].but(project="finance")
    record_store.config.write(record_store.config.read(), [[record_store.put(relabelled)]])

    assert deleted(world.client.deploy(project("finance", name="finance"), prune=True)) == set()


def test_what_has_lost_its_list_of_owners_is_kept_and_a_deploy_mends_the_list(world):
    for name in ("sales", "finance"):
        world.client.deploy(project(name, name=name, **extras("team")))
    keys = [Key(layout.OWNERSHIPS, layout.join("limit", tag)) for tag in ("team", "gone")]
    world.store.commit([Put(key, ANY, "{") for key in keys], "torn")

    for _ in range(2):
        result = world.client.deploy(project("sales", name="sales"), prune=True)
        assert deleted(result) == set()
        assert any("limit 'team'" in warning for warning in doubts(result))

    world.client.deploy(project("finance", name="finance", **extras("team")))
    assert world.client.store.check() == []


def test_an_unchanged_deploy_from_a_new_ci_runner_writes_nothing(world):
    write("repo", "a", **extras("crm"))
    commit("repo")
    Client.using(world.runtime(host="runner-1")).deploy("repo")
    before = contents(world.store)

    result = Client.using(world.runtime(host="runner-2")).deploy("repo")

    assert (contents(world.store), result.warnings) == (before, ())


def test_owners_survive_an_export_and_an_import(world, cli):
    cli("deploy", write("sales/jobs", "nightly", name="jobs"))
    cli("store export backup.jsonl")
    finance = write("finance/jobs", "nightly")

    (copy := Client("copy.db")).store.import_from("backup.jsonl")

    with pytest.raises(InvalidInput, match="belongs to project 'jobs'"):
        copy.deploy(finance)


def test_only_the_first_of_many_warnings_look_for_a_likely_spelling(world):
    jobs = [
        {
            "name": f"job-{n}",
            "command": "true",
            "work_pool": {"name": "prod", "work_queue_name": f"default-{n}"},
            "triggers": [{"after": f"jobs-{n}"}],
        }
        for n in range(30)
    ]

    warnings = world.client.deploy(project() | {"deployments": jobs}).warnings

    assert (len(warnings), sum("Did you mean" in warning for warning in warnings)) == (60, 40)


def test_of_two_projects_that_race_for_a_name_the_second_is_refused(world):
    rivals = [project("nightly", name="sales")]

    def overtaken(name, call):
        if name == "commit" and rivals:
            world.client.deploy(rivals.pop())
        return call()

    with pytest.raises(InvalidInput, match="'sales'"):
        Client.using(world.runtime(overtaken)).deploy(project("nightly", name="finance"))


def test_prune_waits_to_see_a_claim_that_was_written_with_the_fence(world):
    """DynamoDB can show one write of a transaction before another."""
    world.client.deploy(project(name="sales", concurrency_limits={"team": 1}))
    key = Key(layout.OWNERSHIPS, layout.join("limit", "team"))
    old, shown_at = world.store.get([key])[key], world.clock.now() + timedelta(milliseconds=1)
    world.client.deploy(project(name="finance", concurrency_limits={"team": 1}))

    def lagging(name, call):
        found = call()
        if name not in ("get", "read") or world.clock.now() >= shown_at:
            return found
        if name == "get":
            return found | {key: old} if key in found else found
        return [old if item.key == key else item for item in found]

    Client.using(world.runtime(lagging)).deploy(project(name="sales"), prune=True)

    assert "limit team" in stored(world)


def test_owners_are_kept_in_format_1_and_through_the_upgrade(either_world):
    world, record_store = either_world, either_world.runtime().db._records
    config = record_store.config.read()
    older = encoding.encode(config.installation.but(format=1), ANY, config.retention, format=1)
    record_store.config.write(config, [[older]])
    world.store.commit([record_store.put(Tick(at=world.clock.now()))], "olderfunction")
    world.client.deploy(write("sales", "nightly", "old", name="sales", **extras("crm")))

    for is_upgraded in (False, True):
        owners = list(record_store.items(Range(layout.OWNERSHIPS)))
        assert {encoding.is_current(item) for item in owners} == {is_upgraded}
        with pytest.raises(InvalidInput, match=r"belongs to project 'sales' .*dispatcher\.yaml"):
            world.client.deploy(write("finance", "nightly", name="finance"))
        world.client.store.upgrade(force=True)

    assert deleted(world.client.deploy(write("sales", "nightly", name="sales"), prune=True)) == {
        "old",
        "crm",
    }


@pytest.mark.parametrize("step", [1, 3])
def test_a_large_deploy_that_dies_leaves_nothing_without_its_owner(world, step):
    file = write("jobs", *(f"job-{n}" for n in range(120)), **extras("crm"))
    with pytest.raises(Died):
        Client.using(world.runtime(Fuse(step))).deploy(file)

    world.client.deploy(write("jobs", pool=None), prune=True)

    assert stored(world) == set()
    assert list(world.runtime().db._records.items(Range(layout.OWNERSHIPS))) == []


def test_the_claims_on_a_record_are_bounded(world, monkeypatch):
    monkeypatch.setattr("dispatcher.manifest.ownership.resolver.MAX_CLAIMS", 3)
    for run in range(5):
        Client.using(world.runtime(host=f"runner-{run}")).deploy(write("jobs"))
    (found,) = world.runtime().db._records.read(projects.Ownership, Range(layout.OWNERSHIPS))
    assert [claim.origin.host for claim in found.claims] == ["runner-2", "runner-3", "runner-4"]

    for name in "abc":
        world.client.deploy(project(name=name))
    with pytest.raises(InvalidInput, match="3 projects share pool 'prod'"):
        world.client.deploy(project(name="d"))


@pytest.mark.parametrize("prune", [False, True])
def test_old_and_new_queues_together_never_pass_a_pools_limit(world, prune):
    def with_queues(prefix, count):
        queues = [f"{prefix}{n}" for n in range(count)]
        routes = [{"name": "prod", "work_queue_name": f"{prefix}{n}"} for n in range(2)]
        jobs = [{"name": r["work_queue_name"], "command": "true", "work_pool": r} for r in routes]
        return project(name="shop", pool=POOL | {"queues": queues}) | {"deployments": jobs}

    world.client.deploy(with_queues("old", 2))

    with pytest.raises(InvalidInput, match="would hold 501 queues"):
        world.client.deploy(with_queues("new", 499), prune=prune)

    assert {queue.name for queue in world.client.queues.ls()} == {"default", "old0", "old1"}
