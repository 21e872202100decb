"""`POST /api/hooks/SOURCE` starts a run exactly once."""

from contextlib import suppress
from itertools import count

import pytest

from dispatcher.store.protocol import ANY, Put
from dispatcher.store.schema import layout
from dispatcher.web.app import create_app
from dispatcher.web.site import Site
from tests.rig.world import Died, Fuse
from tests.web.team import Program

KEY = {"Idempotency-Key": "order-1"}


@pytest.fixture(autouse=True)
def listeners(world):
    trigger = {"event": {"source": ["shop"]}, "parameters": {"order": "{{ event.detail }}"}}
    world.deploy(*({"name": name, "triggers": [trigger]} for name in ("ship", "bill")))


def started(answer):
    return sorted((run["deployment_name"], run["id"]) for run in answer["flow_runs"])


def test_a_repeat_answers_with_the_same_runs_and_makes_none(world, team):
    shop = team.token("operator", name="shop")

    first = shop("POST /hooks/shop", [1, {"a": "{{ event }}"}], 201, headers=KEY)
    again = shop("POST /hooks/shop", [1], 200, headers=KEY)

    assert started(first) == started(again) == sorted((r.deployment, r.id) for r in world.runs())
    assert [run.parameters for run in world.runs()] == [{"order": [1, {"a": "{{ event }}"}]}] * 2
    assert [entry.action for entry in world.client.audit.ls(actor="shop")] == ["hook", "hook"]


@pytest.mark.parametrize(("items", "shown"), [(0, 0), (3, 3), (150, 100)])
def test_a_repeat_answers_with_the_same_runs_of_a_group(world, team, items, shown):
    trigger = {"event": {"source": ["bulk"]}, "for_each": {"order": "{{ event.detail }}"}}
    world.deploy({"name": "pack", "triggers": [trigger]})
    shop, orders = team.token("operator"), list(range(items))

    first = shop("POST /hooks/bulk", orders, 201 if items else 200, headers=KEY)
    again = shop("POST /hooks/bulk", orders, 200, headers=KEY)

    assert first == again
    assert [run["parameters"]["order"] for run in again["flow_runs"]] == orders[:shown]
    assert len(world.runs()) == items


def test_a_repeat_whose_run_is_corrupt_says_so(world, team):
    shop = team.token("operator")
    id = shop("POST /hooks/shop", {}, 201, headers=KEY)["flow_runs"][0]["id"]
    world.store.commit([Put(layout.run_key(id), ANY, "{")], "spoilt")

    assert "store check" in shop("POST /hooks/shop", {}, 503, headers=KEY)["detail"]


def test_without_a_key_each_request_is_an_event(world, team):
    shop = team.token("operator", "ship")
    for _ in range(2):
        shop("POST /hooks/shop", status=201)
    assert [run.deployment for run in world.runs()] == ["ship", "ship"]


@pytest.mark.parametrize(
    ("query", "headers"),
    [("?idempotency_field=a.id", {}), ("?idempotency_key=7", {}), ("", {"X-GitHub-Delivery": "7"})],
)
def test_a_senders_own_delivery_id_is_a_key(world, team, query, headers):
    shop = team.token("operator")
    for status in (201, 200):
        answer = shop(f"POST /hooks/shop{query}", {"a": {"id": 7}}, status, headers=headers)
    assert (answer["event_id"], len(world.runs())) == ("7", 2)


def test_a_sender_that_retries_after_a_death_at_any_step_gets_each_run_once(world, team):
    token = team.token("operator").token
    for step in count():
        fuse, key = Fuse(step), {"Idempotency-Key": str(step)}
        dying = create_app(Site(world.runtime(fuse), "", hosted=True))
        with suppress(Died):
            Program(dying, token)("POST /hooks/shop", headers=key)

        answer = Program(team.app, token)("POST /hooks/shop", headers=key)

        assert [name for name, _ in started(answer)] == ["bill", "ship"]
        assert len(world.runs()) == 2 * (step + 1)
        if not fuse.blown:
            break
    assert step >= 4


def test_what_cannot_be_told_apart_or_speaks_for_another_is_refused(world, team):
    shop = team.token("operator")

    assert "1 to 1,000" in shop.refused("POST /hooks/shop", headers={"Idempotency-Key": " "})
    assert "no text" in shop.refused("POST /hooks/shop?idempotency_field=id", {"id": None})
    assert "reserved" in shop.refused("POST /hooks/aws.s3")
    assert "reserved" in shop.refused("POST /hooks/dispatcher")
    assert shop("POST /hooks/other", status=200)["flow_runs"] == world.runs() == []


def test_a_secret_url_is_good_for_its_hook_alone(world, team):
    made = world.client.tokens.create("shop", "operator", hook="shop", deployments=["ship"])
    ordinary, sender = team.token("operator").token, team.stranger()

    assert [name for name, _ in started(sender(f"POST {made.url[4:]}"))] == ["ship"]
    sender.refused(f"POST /hooks/other/{made.token}", status=401)
    sender.refused(f"POST /hooks/shop/{ordinary}", status=401)
    Program(team.app, made.token).refused("POST /flow_runs/filter", status=403)
    assert len(world.runs()) == 1


def test_the_audit_log_has_the_parameters_of_each_run_that_one_event_starts(world, team):
    triggers = [{"name": n, "event": {"source": ["crm"]}, "parameters": {"to": n}} for n in "ab"]
    world.deploy({"name": "mail", "triggers": triggers})

    runs = team.token("operator", name="crm")("POST /hooks/crm")["flow_runs"]

    (entry,) = world.client.audit.ls(actor="crm")
    assert [entry.new[f"{run['name']}.parameters"] for run in runs] == [{"to": "a"}, {"to": "b"}]
