"""The guards of triggers, notifications, timers, the API and expectations, each taken out."""

from datetime import timedelta
from unittest.mock import patch

from dispatcher.client.writes import slots, submit
from dispatcher.engine.outbox import expectations as expectation_checks
from dispatcher.engine.outbox import notifier
from dispatcher.model.auth.actors import Actor
from dispatcher.model.auth.audit import AuditEntry
from dispatcher.model.auth.jobs import ApiAccess
from dispatcher.model.events import digests, expectations
from dispatcher.model.events.automations.state import PartialMatch, Receipt, Window
from dispatcher.model.events.expectations import Watch
from dispatcher.model.events.notifications import LateWatch, Mailbox
from dispatcher.model.events.subscriptions import OutboxEvent
from dispatcher.model.limits.global_limits import GlobalLimit
from dispatcher.push.function import Function
from dispatcher.push.timers import TimerSetter
from dispatcher.store.protocol import ANY, Check, Put
from dispatcher.store.record_store import RecordStore
from dispatcher.store.repositories.automations import AutomationRepository
from dispatcher.store.repositories.runs import RunRepository
from dispatcher.store.schema import kinds
from dispatcher.web.api import hooks
from dispatcher.web.auth import directory
from tests.simulation.mutation import Mutation, written_blind
from tests.simulation.profile import TORN, Focus
from tests.simulation.stories.brief import is_of


def _committed_apart(kind):
    def commit(record_store, writes, real=RecordStore.commit):
        own = [write for write in writes if isinstance(write, Put) and is_of(write, kind)]
        version = real(record_store, [write for write in writes if write not in own] or own)
        if 0 < len(own) < len(writes):
            real(record_store, own)
        return version

    return patch.object(RecordStore, "commit", commit)


def _deleted_blind(record_store, record, real=RecordStore.delete, *, blind=False):
    return real(record_store, record, blind=blind or isinstance(record, OutboxEvent))


def _unchecked(records, record):
    return Check(kinds.key_of(record), ANY)


def _first_forgotten(box, *rest, real=digests.sort_out):
    return real(box.but(quiet={name: q.but(first="") for name, q in box.quiet.items()}), *rest)


def _never_quiet(box, *rest, real=digests.sort_out):
    return real(box.but(quiet={}), *rest)


def _one_thread_for_all(sender, name, until, real=notifier.Notifier._serve):
    """A destination is served only when no other's messages are waiting before it."""
    is_first = next(sender._db.outbox.with_messages(), name) == name
    return real(sender, name, until) if is_first else None


def _never_handed_back(function, *arguments, real=Function._take_events):
    return real(function, *arguments)[0], []


def _without_receipts(repository, old, new, real=AutomationRepository.writes):
    return [write for write in real(repository, old, new) if not is_of(write, Receipt)] or real(
        repository, old, new
    )


def _only_changes(repository, old, new, real=AutomationRepository.writes):
    return [write for write in real(repository, old, new) if not isinstance(write, Check)]


def _without_key(db, deployment, asked, number, real=submit._id):
    return real(db, deployment, asked.but(idempotency_key=None), number)


def _only_the_last(access, token, real=ApiAccess.with_token):
    return real(access.but(hashes=()), token)


def _never_expiring(limit, now):
    return limit


def _restarted(watch, *rest, real=expectations.sync):
    new = real(None, None, *rest[1:])
    return new and new.but(revision=watch and watch.revision)


def _focus(story, rates, *actions, pool_type="cloud-run:push", **deployment):
    return Focus(rates, None, pool_type, actions, deployment, story)


_FAILING = {"failing job": 0.9}
_LOST = {"lost API reply": 0.4}
_SLOW = {"slow store": 0.2}
_UNSEEN = {"lost launch reply": 0.7, "late visibility": 1, "lost event": 1}
_CALM = {"failing job": 0.1}
MUTATIONS = {
    # Triggers and notifications
    "an outbox event's place in its transaction": Mutation(
        _committed_apart(OutboxEvent),
        _focus("outbox", {"death": 0.03} | _FAILING, "submit"),
        "was not told|has no run",
    ),
    "the queueing of an event's messages once": Mutation(
        patch.object(RecordStore, "delete", _deleted_blind),
        _focus("outbox", {"slow store": 0.08} | _FAILING, "submit", "tick_by_hand"),
        "was sent it again|twice",
    ),
    "a mailbox's lease": Mutation(
        written_blind(Mailbox),
        _focus("outbox", _SLOW | _FAILING, "submit", "tick_by_hand"),
        "was sent it again|twice",
    ),
    "a lease's check of its messages": Mutation(
        patch.object(RecordStore, "unchanged", _unchecked),
        _focus("outbox", {TORN: 0.8, "slow store": 0.05} | _FAILING, "submit", "tick_by_hand"),
        "was sent it again|twice",
    ),
    "a queue for each destination": Mutation(
        patch.object(notifier.Notifier, "_serve", _one_thread_for_all),
        _focus("timers", _FAILING, "submit"),
        "was not told",
    ),
    "the quiet period after a failure": Mutation(
        patch.object(digests, "sort_out", _never_quiet),
        _focus("outbox", _FAILING, "submit"),
        "were not grouped",
    ),
    "the memory of a quiet period's first message": Mutation(
        patch.object(digests, "sort_out", _first_forgotten),
        _focus("outbox", {"receiver loses its reply": 0.5} | _FAILING, "submit"),
        "team got .* twice",
    ),
    "the version of what was told as late": Mutation(
        written_blind(LateWatch),
        _focus("outbox", _SLOW, "submit", "tick_by_hand", concurrency_limit=1),
        "late twice",
    ),
    # The function
    "the handing back of an event that was not recorded": Mutation(
        patch.object(Function, "_take_events", _never_handed_back),
        _focus("outbox", {"store partition": 0.03}, "upload"),
        "ingest has no run",
    ),
    "the stream's record of a new run": Mutation(
        patch.object(RunRepository, "_wakes_function", lambda *_: False),
        _focus("timers", _CALM, "submit"),
        "was not launched",
    ),
    "the timer of an instant": Mutation(
        patch.object(TimerSetter, "fired", lambda *_: None),
        _focus("timers", _CALM, "submit"),
        "was not fired",
    ),
    "the polls for a slot": Mutation(
        patch.object(TimerSetter, "_poll", lambda *_: None),
        _focus("timers", _CALM, "submit", concurrency_limit=1),
        "was not launched",
    ),
    "the second look for a new run": Mutation(
        patch.object(TimerSetter, "finished", lambda *_: None),
        _focus("timers", {"stale index": 1}, "submit"),
        "was not launched",
    ),
    # The API
    "a run's idempotency key": Mutation(
        patch.object(submit, "_id", _without_key), _focus("api", _LOST, "submit"), "made two runs"
    ),
    "a hook's delivery id": Mutation(
        patch.object(hooks, "KEY_HEADERS", ()), _focus("api", _LOST, "hook"), "made two runs"
    ),
    "the forgetting of a token": Mutation(
        patch.object(directory, "REMEMBER_FOR", timedelta(minutes=1)),
        _focus("api", _CALM, "revoke"),
        r"not \[401\]",
    ),
    "a token's scope": Mutation(
        patch.object(Actor, "covers", lambda *_: True),
        _focus("api", _CALM, "hook"),
        "outside its scope",
    ),
    "an audit entry's place in its transaction": Mutation(
        _committed_apart(AuditEntry), _focus("api", _CALM, "submit"), "The audit log got"
    ),
    "a global limit's version": Mutation(
        written_blind(GlobalLimit), _focus("slots", _SLOW), "More slots"
    ),
    "the end of a slot's lease": Mutation(
        patch.object(GlobalLimit, "at", _never_expiring),
        _focus("slots", _LOST),
        "have leaked|had room",
    ),
    "the refusal to renew a lease that has ended": Mutation(
        patch.object(slots, "renew", lambda *_: True), _focus("slots", _CALM), "More slots"
    ),
    "an event's receipt": Mutation(
        patch.object(AutomationRepository, "writes", _without_receipts),
        _focus("events", _LOST, "send_some"),
        "third got .* without cause",
    ),
    "a window's version": Mutation(
        written_blind(Window), _focus("events", _SLOW, "send_some"), "third (has no run|got)"
    ),
    "a partial match's version": Mutation(
        written_blind(PartialMatch), _focus("events", _SLOW, "send_pair"), "both has no run"
    ),
    "the check of a window that an event leaves as it was": Mutation(
        patch.object(AutomationRepository, "writes", _only_changes),
        _focus("events", _SLOW, "send_crossed"),
        "crossed has no run",
    ),
    "the keeping of each send's token": Mutation(
        patch.object(ApiAccess, "with_token", _only_the_last),
        _focus("jobs", _UNSEEN, pool_type="ecs:push", start_timeout_seconds=1800),
        "token .* was refused",
    ),
    "the freeing of an ended job's slots": Mutation(
        patch.object(slots, "without_ended_jobs", lambda db, limits: limits),
        _focus("jobs", _CALM),
        "has leaked",
    ),
    # Expiry
    "the keeping of what is owed beyond the retention": Mutation(
        patch.object(kinds, "UNSENT_FOR", timedelta()),
        _focus("expiry", _FAILING, "submit"),
        "was not told|has no run",
    ),
    # Expectations
    "a watch's version": Mutation(
        written_blind(Watch),
        _focus("expectations", {"stalled thread": 0.05} | _FAILING, "submit", pool_type="process"),
        "told twice",
    ),
    "the time at which a miss is judged": Mutation(
        patch.object(expectations, "judging_time", lambda watch, now: now),
        _focus("expectations", {"clock skew": 1}, "check_on_time"),
        "No run recovered",
    ),
    "the keeping of a miss through a deploy": Mutation(
        patch.object(expectations, "sync", _restarted),
        _focus("expectations", _FAILING, "redeploy"),
        "told twice",
    ),
    "the look that a completed run brings": Mutation(
        patch.object(expectation_checks, "_recently_completed", lambda *_: set()),
        _focus("expectations", _CALM, "cancel"),
        "no recovery is told",
    ),
}
