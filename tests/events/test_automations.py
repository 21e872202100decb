"""Triggers in Prefect's form: what fires them, and what holds when a process dies."""

import re
from contextlib import suppress
from datetime import timedelta
from itertools import count

import pytest

from dispatcher.engine import Engine
from dispatcher.engine.outbox.automations import receive
from dispatcher.errors import InvalidInput
from dispatcher.model.events.automations import listeners
from dispatcher.model.events.automations.events import sent_events
from dispatcher.model.runs import Reason, State
from tests.events.prefect_cases import CASES, ID, NAME, ROLE, N, compound, event, jinja, on
from tests.rig.world import Died, Fuse
from tests.store.test_format_1 import old  # noqa: F401


def listen(world, *triggers, others=({"name": "job"},)):
    return world.deploy(*others, {"name": "next", "triggers": list(triggers)})


def deliver(world, events, around=None):
    return receive(world.runtime(around).db, sent_events(events, world.clock.now()))


def send(world, *names, **fields):
    return deliver(world, [event(name, world.clock.now(), **fields) for name in names])


def state_of(name, deployment):
    related = {ROLE: "deployment", NAME: deployment}
    return on(f"prefect.flow-run.{name}", match_related=related)


def stored(world):
    keys = (item.key for item in world.store.everything())
    return sorted(key.sort.split("\x1f")[0] for key in keys if key.partition.startswith("heard"))


def complete(world, deployment, **options):
    id = world.submit(deployment, **options)
    world.tick()
    world.advance(seconds=1)
    world.finish(id)
    return id


@pytest.mark.parametrize("name", CASES)
def test_a_trigger_fires_as_in_prefect_however_often_its_events_are_sent(world, name):
    case = CASES[name]
    assert listen(world, case.declared()).warnings == ()
    events = case.sent(world.clock.now() - timedelta(minutes=5))
    made = deliver(world, [each for each in events for _ in range(2)])
    assert [run.parameters for run in made] == case.parameters()
    assert deliver(world, events) == []


def test_times_and_whole_events_are_filled(world):
    written = {"at": "{{ event.occurred }}", "all": "{{ event }}", "id": jinja("{{ event.id }}")}
    listen(world, on("a", parameters=written, schedule_after="PT1M"))
    sent = event("a", world.clock.now()) | {"occurred": "2026-03-04T05:06:07Z"}
    (run,) = deliver(world, [sent])
    assert (run.parameters["at"], run.parameters["id"]) == ("2026-03-04 05:06:07+00:00", sent["id"])
    assert run.parameters["all"].items() >= sent.items()
    assert (run.created_by, run.due - world.clock.now()) == ("trigger:automation", timedelta(0, 60))


def test_a_compound_trigger_joins_the_runs_of_two_deployments(world):
    written = {
        "names": ["{{ events[1].resource.name }}", "{{ events[2].resource.name }}"],
        "day": "{{ flow_run.parameters.day }}",
        "state": "{{ flow_run.state.name }}",
    }
    both = compound("all", state_of("Completed", "x"), state_of("Completed", "y"), within=3600)
    listen(world, both | {"parameters": written}, others=[{"name": "x"}, {"name": "y"}])
    complete(world, "x")
    world.advance(hours=2)
    complete(world, "y", name="second")
    assert world.runs(deployment="next") == []
    complete(world, "x", name="third", parameters={"day": 7})
    (run,) = world.runs(deployment="next")
    assert run.parameters == {"names": ["third", "second"], "day": 7, "state": "Completed"}


def test_each_change_of_state_is_an_event_with_its_related_resources(world):
    related = [
        {ID: "prefect.tag.etl"},
        {ROLE: "flow", NAME: "job"},
        {ROLE: "work-pool", NAME: "pool", "prefect.work-pool.type": "ecs:push"},
        {ROLE: "work-queue", NAME: "default"},
    ]
    written = {"said": "{{ event.event }} {{ event.resource['prefect.run-count'] }}"}
    job = {"name": "job", "tags": ["etl"], "retries": 1}
    listen(world, on("prefect.flow-run.*", match_related=related, parameters=written), others=[job])
    id = world.submit()
    for exit_code in (1, 0):
        world.tick()
        world.tick()
        world.finish(id, exit_code=exit_code)
    said = (run.parameters["said"].split(".")[-1] for run in world.runs(deployment="next"))
    assert sorted(said) == [
        *("AwaitingRetry 1", "Completed 2", "Pending 0", "Pending 1"),
        *("Running 1", "Running 2", "Scheduled 0"),
    ]


def test_nothing_is_written_for_an_event_that_nothing_hears(world):
    listen(world, on("a"), compound("all", state_of("Failed", "job"), state_of("*", "other")))
    engine = Engine(world.runtime())
    id = world.submit()
    engine.tick()
    world.platform.end(id)
    engine.tick()
    assert (world.state_of(id), engine.rt.db.runs.outbox_writes) == (State.COMPLETED, 0)
    commits = world.requests["commit"]
    assert (send(world, "b"), world.requests["commit"]) == ([], commits)


def test_a_sender_that_dies_at_any_write_and_sends_again_is_counted_once(either_world):
    world = either_world
    listen(world, compound("all", on("a", threshold=2, within=60), on("b"), parameters=N))
    for step in count():
        world.advance(minutes=5)
        events = [event(name, world.clock.now(), payload={"n": step}) for name in "aab"]
        with suppress(Died):
            deliver(world, events[:1], Fuse(step % 2))
        assert deliver(world, events[:1]) == []
        fuse = Fuse(step)
        with suppress(Died):
            deliver(world, events, fuse)
        deliver(world, events)
        assert [run.parameters["n"] for run in world.runs()] == list(range(step + 1))
        assert "partial" not in stored(world)
        if not fuse.blown:
            break
    assert step == 4


def test_a_relay_that_dies_at_any_write_makes_each_joined_run_once(either_world):
    world = either_world
    both = compound("all", state_of("Cancelled", "x"), state_of("Cancelled", "y"))
    listen(world, both, others=[{"name": "x"}, {"name": "y"}])
    for step in count():
        for upstream in "xy":
            world.client.runs.cancel(world.submit(upstream))
        fuse = Fuse(step)
        with suppress(Died):
            Engine(world.runtime(fuse)).relay()
        Engine(world.runtime()).relay()
        assert len(world.runs(deployment="next")) == step + 1
        assert "partial" not in stored(world)
        if not fuse.blown:
            break
    assert step == 6


@pytest.mark.parametrize(
    "trigger",
    [
        compound("all", on("a"), on("b")),
        compound("any", on("a", after=["b"], within=60), on("b", after=["a"], within=60)),
    ],
    ids=["both", "either after the other"],
)
def test_two_senders_that_race_both_count(either_world, trigger):
    world, rivals = either_world, ["b"]
    listen(world, trigger)

    def overtaken(name, call):
        if name == "commit" and rivals:
            assert send(world, rivals.pop()) == []
        return call()

    assert len(deliver(world, [event("a", world.clock.now())], overtaken)) == 1


def test_counts_outlast_a_redeploy_unless_the_trigger_changes(world):
    pair = compound("all", on("a"), on("b"))
    listen(world, pair)
    send(world, "a")
    listen(world, pair | {"parameters": {"x": 1}})
    assert [run.parameters for run in send(world, "b", "a")] == [{"x": 1}]
    listen(world, compound("all", on("a"), on("c")))
    listen(world, pair)
    assert send(world, "b") == []


def test_state_expires_and_goes_with_its_deployment(world):
    listen(world, compound("all", on("a", within=60), on("b")))
    send(world, "a")
    assert stored(world) == ["partial", "receipt", "window"]
    world.advance(days=400)
    world.tick()
    assert stored(world) == []
    send(world, "a")
    world.client.deployments.delete("next")
    assert (stored(world), send(world, "b")) == ([], [])


def test_an_event_dated_in_the_future_shuts_out_no_other(world):
    listen(world, on("a", within=60))
    assert len(deliver(world, [event("a", world.clock.now() + timedelta(days=9))])) == 1
    world.advance(seconds=61)
    assert len(send(world, "a")) == 1


@pytest.mark.parametrize(
    ("written", "payload", "said"),
    [
        ("{{ event.payload.key }}", {}, "no value for {{ event.payload.key }}"),
        ("{{ event.payload }}", {"x": "x" * 40_000}, "limit of 32,768 bytes"),
        ("{{ flow_run.name }}", {}, "names no run"),
    ],
)
def test_parameters_that_cannot_be_filled_leave_a_crashed_run(world, written, payload, said):
    listen(world, on("a", parameters={"p": written}))
    (run,) = send(world, "a", payload=payload)
    assert (run.state, run.reason) == (State.CRASHED, Reason.REFUSED)
    assert said in run.message


def test_partial_matches_never_outgrow_their_record(world):
    listen(world, compound("all", *map(on, "abc"), parameters={"p": "{{ events[1].event }}"}))
    (run,) = send(world, *"abc", payload={"x": "x" * 250_000})
    assert "too large to keep" in run.message


@pytest.mark.parametrize(
    "deployments",
    [
        [{"name": "job", "triggers": [on("prefect.flow-run.*")]}],
        [{"name": "job", "triggers": [on("prefect.flow-run.C*", parameters=N)]}],
        [
            {"name": "job", "triggers": [state_of("Comp*", "next")]},
            {"name": "next", "triggers": [{"after": "job"}]},
        ],
    ],
    ids=["forking", "of refused runs", "through after"],
)
def test_a_loop_ends_and_says_so(world, monkeypatch, deployments):
    monkeypatch.setattr(listeners, "MAX_LAPS", 3)
    world.deploy(*deployments)
    world.submit()
    for _ in range(20):
        world.finish()
    runs = world.runs(deployment="job")
    assert (len(runs), world.platform.live()) == (5, [])
    assert sum("It is in a loop" in run.message for run in runs) == 1


def test_a_loop_through_a_flows_own_events_ends(world, monkeypatch):
    monkeypatch.setattr(listeners, "MAX_LAPS", 3)
    listen(world, on("again"))

    def sent_by(id, times=1):
        related = [{ID: f"prefect.flow-run.{id}", ROLE: "flow-run"}]
        return send(world, *["again"] * times, related=related)

    runs = sent_by(world.submit(), times=9)  # Which is no loop, however many it starts.
    assert {run.state for run in runs} == {State.SCHEDULED}
    states = []
    while runs := sent_by(runs[0].id):
        states.append(runs[0].state)
    assert states == [*[State.SCHEDULED] * 3, State.CRASHED]


@pytest.mark.parametrize(
    ("trigger", "said"),
    [
        (on("a", posture="Proactive"), "only Reactive"),
        (compound("all", on("a"), {"type": "metric"}), "no metric triggers"),
        (compound(3, on("a"), on("b")), "from 1 to 2"),
        ({"type": "compound", "triggers": [on("a")]}, "needs a list of `triggers` and `require`"),
        (compound("any", *[compound("all", *map(on, "abc"))] * 7), "may hold 20"),
        (on("prefect.work-pool.not-ready"), "nothing sends"),
        (on("prefect.flow-run.Late"), "nothing sends"),
        (on("a", match={"size": 5}), "in quotes"),
        (on("a", within="soon"), "not a fixed length of time"),
        (on("a", threshold=-1), "threshold"),
        (on("a", job_variables={"image": "{{ event.payload.image }}"}), "never filled"),
        (on("a", parameters={"p": "{{ event.payload.x | upper }}"}), "more than a path"),
        (on("a", parameters={"p": "{% if event %}x{% endif %}"}), "only placeholders"),
        (on("a", parameters={"p": "{{ event.__class__ }}"}), "use one of id, event"),
        (on("a", parameters={"p": "{{ deployment.name }}"}), "event, events, flow_run"),
        (on("a", parameters={"p": "of {{ event }}"}), "whole object"),
        (on("a", parameters={"p": {"__prefect_kind": "workspace_variable"}}), "cannot be filled"),
    ],
)
def test_what_cannot_be_honoured_is_left_out_with_a_warning_as_in_the_release(world, trigger, said):
    deployed = listen(world, trigger)
    (warning,) = deployed.warnings
    assert re.search(f"has no effect here.*{re.escape(said)}", warning)
    assert not any(each.automations or each.triggers for each in deployed.deployments)


@pytest.mark.parametrize(
    ("trigger", "said"),
    [
        (on("a", treshold=2), "Did you mean 'threshold'?"),
        (on("prefect.flow-run.Failed", "prefect.flow-run.TimedOut"), "Nothing sends"),
        (state_of("Running", "jobb"), "Did you mean 'job'?"),
        (on("a", match_related={ID: "prefect.deployment.1234"}), "An id from Prefect's server"),
    ],
)
def test_what_may_never_be_heard_is_warned_of(world, trigger, said):
    (warning,) = listen(world, trigger).warnings
    assert said in warning


def test_they_are_refused_while_the_release_still_works_on_the_store(old):  # noqa: F811
    with pytest.raises(InvalidInput, match="event triggers need the store in format 2"):
        old.deploy({"name": "next", "triggers": [on("a")]}, take_over=True)
