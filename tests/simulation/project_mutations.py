"""The guards of deploys by two projects, and of rollbacks, each taken out."""

from dataclasses import replace
from unittest import mock
from unittest.mock import patch

from dispatcher.client.resources import deployments
from dispatcher.client.writes import rollback
from dispatcher.manifest import plan
from dispatcher.manifest.ownership.resolver import OwnershipResolver
from dispatcher.manifest.plan import Plan
from dispatcher.manifest.renames import Renames
from dispatcher.store.protocol import ANY
from dispatcher.store.repositories.config import ConfigRepository
from dispatcher.store.repositories.versions import VersionRepository
from tests.simulation.mutation import Mutation
from tests.simulation.profile import Focus


def _story(*actions):
    return Focus({"slow store": 0.02}, 120, "cloud-run:push", actions, {}, "projects")


def _always_taking_over(resolver, manifest, stored, take_over, real=OwnershipResolver.__init__):
    real(resolver, manifest, stored, True)


def _as_the_only_owner(resolver, subject, used=(), real=OwnershipResolver.release):
    claims = resolver._after.get(subject, ())
    if ours := tuple(claim for claim in claims if resolver._is_surely_ours(subject, claim)):
        resolver._after[subject] = ours
    return real(resolver, subject, used)


def _though_in_use(resolver, subject, used=(), real=OwnershipResolver.release):
    return real(resolver, subject)


def _whatever_was_seen(*arguments):
    return rollback.rollback(*arguments, seen=mock.ANY)


def _with_its_earlier_pause(current, earlier, real=rollback.restored):
    return real(current, earlier).but(paused=earlier.paused)


def _with_its_earlier_name(current, earlier, real=rollback.restored):
    return real(current, earlier).but(name=earlier.shown_name, declared_name=earlier.shown_name)


def _on_any_fence(repository, config, units, wake=True, real=ConfigRepository.write):
    real(repository, replace(config, epoch=ANY), units, wake)


MUTATIONS = {
    "a record's owner": Mutation(
        patch.object(OwnershipResolver, "__init__", _always_taking_over),
        _story("redeploy"),
        "changed .* owns",
    ),
    "the pruning of only a project's own": Mutation(
        patch.object(OwnershipResolver, "_is_surely_ours", lambda *_: True),
        _story("redeploy"),
        "deleted .* owns",
    ),
    "a shared record's other owners": Mutation(
        patch.object(OwnershipResolver, "release", _as_the_only_owner),
        _story("redeploy"),
        "deleted .* owns",
    ),
    "the keeping of a pool that is in use": Mutation(
        patch.object(OwnershipResolver, "release", _though_in_use),
        _story("redeploy"),
        "has lost",
    ),
    "the keeping of a pool that has another project's queue": Mutation(
        patch.object(OwnershipResolver, "may_be_anothers", lambda *_: False),
        _story("take_over_and_leave"),
        "deleted .*queue.* owns",
    ),
    "the claims that go before their records": Mutation(
        patch.object(Plan, "in_order", lambda made: [*made.edits, *made.ownerships]),
        _story("give_up_half_way"),
        "changed .* owns",
    ),
    "the queue that goes after its deployments": Mutation(
        patch.object(plan, "_with_queues_removed_last", lambda edits: edits),
        _story("give_up_half_way"),
        "has lost",
    ),
    "a flow's first name": Mutation(
        patch.object(Renames, "_under_its_function", lambda *_: None),
        _story("redeploy"),
        "was not renamed",
    ),
    "a deploy's fence": Mutation(
        patch.object(ConfigRepository, "write", _on_any_fence),
        _story("race"),
        "The deploy of|has lost",
    ),
    "the last version number of a deleted deployment": Mutation(
        patch.object(VersionRepository, "latest", lambda _, names: dict.fromkeys(names, 0)),
        _story("redeploy"),
        "has had a version",
    ),
    "the version that a rollback saw": Mutation(
        patch.object(deployments, "rollback", _whatever_was_seen),
        _story("roll_back_in_a_race"),
        "A rollback took",
    ),
    "a rollback's keeping of a pause": Mutation(
        patch.object(rollback, "restored", _with_its_earlier_pause),
        _story("roll_back_in_a_race"),
        "A rollback changed the paused",
    ),
    "a rollback's keeping of a name": Mutation(
        patch.object(rollback, "restored", _with_its_earlier_name),
        _story("roll_back_in_a_race"),
        "A rollback changed the shown_name",
    ),
}
