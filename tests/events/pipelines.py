"""What the tests of joins and groups share."""

from datetime import timedelta

from dispatcher.store.schema.kinds import kind_at

DAY = timedelta(days=1)
NIGHTLY = {"schedules": [{"cron": "0 1 * * *"}]}


def after(name, *upstreams, **trigger):
    followed = list(upstreams) if len(upstreams) > 1 else upstreams[0]
    return {"name": name, "triggers": [{"after": followed, **trigger}]}


def diamond(world, start=None, report=None, **join):
    world.deploy(
        {"name": "extract", **(start or {})},
        after("a", "extract"),
        after("b", "extract"),
        after("report", "a", "b", **join) | (report or {}),
    )


def live(world, deployment):
    return [run.id for run in world.runs(deployment=deployment, states=["Running"])]


def end(world, deployment, exit_code=0):
    """Its running jobs end, and what follows starts."""
    world.tick()
    ids = live(world, deployment)
    assert ids, f"{deployment} is not running"
    world.finish(*ids, exit_code=exit_code)
    return ids


def settle(world, fails=lambda run: False):
    """Every job ends, until no more start."""
    for _ in range(200):
        world.tick()
        if not world.runs(states=["Scheduled", "Late", "Pending", "Running"]):
            return
        for run in world.runs(states=["Running"]):
            world.platform.end(run.id, exit_code=int(fails(run)))
    raise AssertionError("It does not settle")


def reports(world):
    return world.runs(deployment="report")


def hide_once(world, monkeypatch, kind):
    """The first read of such a record misses it, as when only part of its transaction shows."""
    hidden = []

    def get(keys, real=world.store.get):
        found = real(keys)
        if not hidden and (
            late := [key for key in found if (k := kind_at(key)) and k.model is kind]
        ):
            hidden.append(found.pop(late[0]))
        return found

    monkeypatch.setattr(world.store, "get", get)
    return hidden
