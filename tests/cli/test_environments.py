"""A file's `environments`, and placeholders in parameters."""

from pathlib import Path

import pytest

from dispatcher import Client, InvalidInput

FILE = """
name: shop
environments:
  staging:
    profile: staging
    values: &shared {tag: 1.10, limit: 1, schedules: [], db: {host: s}, stage: staging}
  prod:
    profile: prod
    values: {<<: *shared, limit: 10, schedules: [{cron: "0 1 * * *"}], stage: prod}
work_pools: [{name: "{{ values.stage }}-pool", type: process}]
concurrency_limits: {"{{ values.stage }}": "{{ values.limit }}"}
deployments:
  - name: job
    command: [echo, "{{ values.tag }}"]
    version: "v{{ values.tag }}"
    schedules: "{{ values.schedules }}"
    parameters: {db: "{{ values.db }}", limit: "{{ values.limit }}", url: "//{{ values.db.host }}"}
"""


@pytest.fixture
def shell(real, monkeypatch):
    monkeypatch.delenv("DISPATCHER_STORE", raising=False)
    Path("dispatcher.yaml").write_text(FILE)
    for name in ("staging", "prod"):
        real(f"profile create {name} --store", Path(f"{name}.db").absolute())
    real("profile use staging")
    return real


def test_an_environment_gives_its_values_with_their_types_to_its_own_store(shell):
    assert "Would create" in shell("deploy --env prod --dry-run")
    shell("deploy --env prod --strict")

    assert shell.json("deployment ls") == []
    prod = Client(profile="prod")
    job = prod.deployments.get("job")
    assert job.parameters == {"db": {"host": "s"}, "limit": 10, "url": "//s"}
    assert (job.command, job.version, job.work_pool) == (("echo", "1.10"), "v1.10", "prod-pool")
    assert [schedule.cron for schedule in job.schedules] == ["0 1 * * *"]
    assert prod.limits.get("prod").concurrency_limit == 10
    assert prod.deployments.history("job")[0].environment == "prod"
    assert prod.deploy(env="prod").changes == ()


def test_serve_takes_an_environment(shell):
    shell("serve --env prod --until-idle")
    assert [worker.work_pool for worker in Client(profile="prod").workers()] == ["prod-pool"]


def test_values_reach_no_other_store(shell, monkeypatch):
    assert "Leave out --profile" in shell.refused("deploy --env prod --profile staging")
    assert "--store is staging.db" in shell.refused("deploy --env prod --store staging.db")
    assert "Choose one with --env: staging, prod" in shell.refused("deploy")
    with pytest.raises(InvalidInput, match=r"Use Client\(profile='prod'\)"):
        Client().deploy(env="prod")
    monkeypatch.setenv("DISPATCHER_STORE", "staging.db")
    assert "unset DISPATCHER_STORE" in shell.refused("serve --env prod")
    assert shell.json("deployment ls") == []


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("  prod:", "  prods:", "no environment 'prod'. Did you mean 'prods'?"),
        ("    profile: prod\n", "", ":7: The environment 'prod' names no profile"),
        ("profile: prod", "profil: prod", ":8: An environment has no key 'profil'. Did you mean"),
        ("profile: prod", "profile: absent", "There is no profile 'absent'"),
        ("v{{ values.tag }}", "{{ values.tga }}", ":15: The environment 'prod' has no value 'tga'"),
        ("v{{ values.tag }}", "v{{ values.db }}", ":15: {{ values.db }} is part of a text"),
        ("v{{ values.tag }}", "{{ values.tag | upper }}", ":15: A placeholder here cannot be read"),
        ("stage: prod", "stage: '{{ values.tag }}'", ":9: A value cannot use another"),
    ],
)
def test_a_mistake_is_refused_with_its_line(shell, old, new, message):
    Path("dispatcher.yaml").write_text(FILE.replace(old, new))
    assert message in shell.refused("deploy --env prod --dry-run")


def test_values_cannot_multiply_without_bound(shell):
    uses = ", ".join(['"{{ values.db }}"'] * 600)
    large = FILE.replace("{host: s}", f"{{host: s, text: {'x' * 64_000}}}")
    Path("dispatcher.yaml").write_text(f"{large}definitions: [{uses}]")
    assert "more than 500,000 values" in shell.refused("deploy --env prod")


def test_a_flag_can_use_a_value_and_replace_one(shell):
    shell("deploy --env staging --set values.tag=2 --param", "stage=in {{ values.stage }}")
    job = Client().deployments.get("job")
    assert (job.version, job.parameters["stage"]) == ("v2", "in staging")
    assert "no such value" in shell.refused("deploy --env staging --set values.tga=2")


@pytest.mark.parametrize(
    ("given", "parameter", "value"),
    [
        ("limit=4", "limit", 4),
        ("db={host: h, tls: false}", "db", {"host": "h", "tls": False}),
        ("db.host=7", "db", {"host": "7"}),
    ],
)
def test_a_replaced_value_is_text_only_where_the_files_is(shell, given, parameter, value):
    shell("deploy --env staging --strict --set", f"values.{given}")
    assert Client().deployments.get("job").parameters[parameter] == value


def test_a_replaced_value_that_cannot_be_read_is_refused(shell):
    assert "--set:1" in shell.refused("deploy --env staging --set values.schedules=[")
    assert "no such value" in shell.refused("deploy --env staging --set values.limit.most=2")


def test_a_supplied_name_that_nothing_uses_is_not_passed_over(shell):
    error = shell.refused("deploy --env prod --strict --set value.tag=2")
    assert "value.tag has no effect" in error

    Path("dispatcher.yaml").write_text("""
work_pools: [{name: pool, type: process}]
build: [{run_shell_script: {id: stamp, script: echo built}}]
deployments: [{name: job, command: "true", version: "{{ stamp.stdout }}"}]
""")
    assert "Did you mean 'stamp.stdout'" in shell.run("deploy --dry-run --set stmp.stdout=1").err
    shell("deploy --strict --set stamp.stdout=1 --set stamp.stderr=")


def deploy_with(world, parameters, **keys):
    build = [{"run_shell_script": {"id": "values", "script": "echo made"}}]
    job = {"name": "job", "parameters": parameters, "build": build, **keys}
    result = world.deploy(job, {"name": "other"})
    return result.deployments[0], result.warnings


def test_parameters_are_filled_once_wherever_they_are(world, monkeypatch):
    monkeypatch.setenv("STAGE", "{{ values.stdout }}")
    given = {"a": ["{{ $UNSET:-dev }}"], "b": "was {{ values.stdout }}"}
    job, warnings = deploy_with(
        world,
        given | {"c": "{{ $STAGE }}"},
        schedules=[{"interval": 60, "parameters": given}],
        triggers=[{"after": "other", "parameters": given | {"c": "{{ upstream.id }}"}}],
    )

    filled = {"a": ["dev"], "b": "was made"}
    assert job.parameters == filled | {"c": "{{ values.stdout }}"}
    assert job.schedules[0].parameters == filled
    assert job.triggers[0].parameters == filled | {"c": "{{ upstream.id }}"}
    assert warnings == ()


def test_braces_that_name_nothing_or_a_secret_stay_as_they_are(world, monkeypatch):
    monkeypatch.setenv("API_TOKEN", "private")
    monkeypatch.setenv("OTHER", "private")
    given = {"a": "{{ ds }} {{ stdout }}", "b": "{{ user.name }}", "c": "{{ $UNSET }}"}
    given |= {"d": "{{ $API_TOKEN:-none }}", "password": "{{ $OTHER }}"}

    job, warnings = deploy_with(world, given)

    assert job.parameters == given
    assert len(warnings) == len(given)


def test_a_job_that_wants_the_braces_can_have_them_without_a_warning(world, monkeypatch):
    monkeypatch.setenv("STAGE", "prod")
    given = {"a": "{{ $STAGE }} {{ values.stdout }} {{ ds }}"}
    job, warnings = deploy_with(world, given, fill_parameters=False)
    assert (job.parameters, warnings) == (given, ())


@pytest.mark.parametrize(
    ("given", "cause"), [("", "empty"), (" ", "empty"), ("fix #12", "quotes"), ("#12", "quotes")]
)
def test_a_replaced_value_that_yaml_would_lose_is_refused(shell, given, cause):
    assert cause in shell.refused("deploy --env staging --set", f"values.limit={given}")
