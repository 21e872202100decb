"""A store that version 0.1.0 made, whose programs are replaced one by one while runs go on."""

import json
from contextlib import suppress
from dataclasses import replace
from datetime import datetime, timedelta
from itertools import count
from unittest.mock import patch

from dispatcher.errors import NotFound
from dispatcher.model.limits.launch_rate import PoolStatus
from dispatcher.model.runs import Phase
from dispatcher.store.maintenance import migration
from dispatcher.store.protocol import Put
from dispatcher.store.schema import layout, versions
from tests.simulation import process as processes
from tests.simulation.actors import Function
from tests.simulation.profile import MINUTE, SKEW, TORN
from tests.simulation.scheduler import EPOCH, Event, seconds_of
from tests.simulation.stories import release
from tests.simulation.stories.brief import is_of, records_in
from tests.simulation.users import Users

TICK_COUNTS_FOR = 3 * MINUTE
HEARTBEATS_MISSED = 3
LONGEST_STALL = 6 * MINUTE


class UpgradeUsers(Users):
    migrates = True
    acts = (3, 8)
    actions = (
        *["submit", "submit", "upgrade"] * 2,
        *["force_upgrade", "cancel", "retry", "redeploy", "change_a_limit", "pause_or_resume"],
    )

    def __init__(self, sim):
        # Version 0.1.0 lists no records with its fence, so it is no match for a torn read.
        rates = {fault: rate for fault, rate in sim.profile.rates.items() if fault != TORN}
        sim.profile = replace(sim.profile, seconds=7 * MINUTE, pace=50, rates=rates)
        super().__init__(sim)
        self._replaced_at = self.random.uniform(70, 170)
        self._format, self._is_migrated = 1, False
        self._formats, self._forcing, self._names = {}, set(), count()
        self._stalled, self._raised = [], Event(sim.scheduler)
        self._next_is_new, self._is_interrupted = False, self.pick(True, False)
        self._live = {}
        """For each old worker, and for the function: since and until when it shows as live."""
        self._statuses, self._erased_places = {}, []
        """Pools and places that version 0.1.0 forgot by writing over a status of format 2."""
        installation = Put(layout.INSTALLATION, None, '{"id":"oldone","format":1}')
        fences = [Put(key, None, "") for key in layout.FENCES]
        sim.database.table.commit([installation, *fences], "0" * 20)
        sim.scheduler.after(self._replaced_at, self._replace_old_programs)

    def act(self, action=None, *details):
        super().act(action or self.pick(*self.sim.focus.actions or self.actions), *details)

    def function(self):
        """Its sandboxes may be of either version, as while the stack is deployed again."""
        return Function(self.sim)

    def patches(self):
        yield patch.object(processes, "SimulatedRuntime", self._runtime)
        yield patch.object(versions, "new_stamp", release.new_stamp)
        yield patch.object(migration, "BATCH", self.pick(4, 8, 16))

    def _runtime(self, process, real=processes.SimulatedRuntime):
        now, is_user = self.sim.scheduler.now, process.name.startswith("user")
        chance = 0.6 if now < self._replaced_at else 0.2 * (is_user and self.sim.faulty)
        chance = 1 if now < (10 if is_user else 60) else chance
        is_new, self._next_is_new = self._next_is_new, False
        if not is_new and self.random.random() < chance:
            self.sim.note(process.name, "runs version 0.1.0")
            return release.make_old(real(process), lambda: self._stall(process))
        return real(process)

    def _replace_old_programs(self):
        """Some are only suspended, and wake when others have taken them for gone."""
        for process in filter(release.is_old, self.sim.processes):
            if process.name.startswith("user"):
                continue
            if process in self._stalled:
                self._stop(process, LONGEST_STALL + MINUTE)
            elif self.random.random() < 0.3:
                process.frozen_until = self.sim.trouble_for(self.random.uniform(2, 5) * MINUTE)
                self._stop(process, process.frozen_until + 30 - self.sim.scheduler.now)
            else:
                self._stop(process, 0)

    def _stall(self, process):
        """A write of format 1 that is held up, to arrive in the middle of the migration."""
        sim = self.sim
        if sim.faulty and self._format == 1 and not self._stalled and self.random.random() < 0.2:
            sim.faults["old write held for the migration"] += 1
            sim.note(process.name, "!! a write is held")
            sim.trouble_for(LONGEST_STALL)
            self._stalled.append(process)
            if self.pick(True, False):
                sim.scheduler.spawn(self._force_at_once)
            self._raised.wait(LONGEST_STALL)
            process.sleep(self.random.uniform(0, 25) * sim.profile.latency)

    def claimed(self, run):
        """So that the launch is recorded by someone who last saw format 1."""
        super().claimed(run)
        is_mixed = self.sim.faulty and self._format == 1 and self.sim.scheduler.now > 90
        if is_mixed and self.random.random() < 0.2:
            self.sim.scheduler.spawn(self._force_at_once)

    def _force_at_once(self):
        self._next_is_new = True
        self.act("force_upgrade")

    def _stop(self, process, seconds):
        self.sim.scheduler.after(seconds, lambda: setattr(process, "dead", True))

    # What they do

    def submit(self, client):
        self.pick(super().submit, self.submit_named)(client)

    def submit_named(self, client):
        name, later = f"named-{next(self._names)}", timedelta(seconds=self.pick(0, 0, 0, 400))
        client.runs.submit(self.pick(*self.names), name=name, start_in=later)

    def cancel(self, client, run=None):
        """Version 0.1.0 leaves a run as it is if the migration gets there first."""
        if not release.is_old(client._rt.process):
            super().cancel(client, run)
        elif run := run or self._some_run(lambda run: not run.is_final):
            client.runs.cancel(run)
            if self._formats[layout.run_key(run)] == 1:
                self.sim.promises.cancellation_acknowledged(run)

    def upgrade(self, client, force=False):
        if not release.is_old(client._rt.process):
            client.store.upgrade(force=force)

    def force_upgrade(self, client):
        self._forcing.add(client._rt.process)
        self.upgrade(client, force=True)

    # What they are promised

    def committed(self, writes, author):
        puts = [write for write in writes if isinstance(write, Put)]
        for put in puts:
            self._written(put, author)
        is_migrating = self._format == 2 and not self._is_migrated
        if is_migrating and self.sim.faulty and any(_is_of_the_migration(put) for put in puts):
            self._interrupt(author)

    def unmade(self):
        if not self._is_migrated:
            yield f"the store has format {self._format}, and is not migrated"

    def may_be_left(self, job):
        """An ended job in a forgotten place is removed once its pool launches there again."""
        has_ended = job.phase(self.sim.scheduler.now) is Phase.ENDED
        return has_ended and (job.pool, job.place) in self._erased_places

    def at_rest(self, client):
        runs = self.sim.promises.runs
        ended = {run.id for run in client.runs.ls(ended_since=EPOCH - timedelta(days=1), limit=0)}
        self.sim.require(ended == runs.keys(), "Some runs are not found by when they ended")
        for run in (run for run in runs.values() if run.name.startswith("named")):
            found = None
            with suppress(NotFound):
                found = client.runs.get(run.name).id
            self.sim.require(found == run.id, f"{run.name} is not found by its name")

    def _written(self, put, author):
        require, kind = self.sim.require, release.kind_of(put.key)
        if put.key == layout.INSTALLATION:
            self._installed(json.loads(put.body), author)
        elif self._format == 1 and kind:
            unknown = release.unknown_fields(json.loads(put.body), release.FIELDS[kind])
            require(not unknown, f"Version 0.1.0 would refuse {unknown} in the {kind}")
        if kind == "run run":
            was, self._formats[put.key] = (
                self._formats.get(put.key),
                1 + release.is_format_2(put.body),
            )
            is_late = self._formats[put.key] == 1 and (was == 2 or self._is_migrated)
            require(not is_late, f"{layout.label(put.key)} went back to format 1")
        elif kind in ("worker", "tick") and release.is_old(author):
            self._showed_itself(author, json.loads(put.body))
        elif is_of(put, PoolStatus):
            self._status_written(put, author)

    def _status_written(self, put, author):
        old, self._statuses[put.key] = self._statuses.get(put.key), put
        if old and release.is_format_2(old.body) and release.is_old(author):
            self._erased_places += _places(old)
        self._erased_places = [place for place in self._erased_places if place not in _places(put)]

    def _installed(self, installation, author):
        if self._format < installation["format"]:
            self.sim.note(author.name, "raises the format")
            self._raised.set()
            self.sim.paths[f"upgrade: {'forced' if author in self._forcing else 'unforced'}"] += 1
            for who in self._live if author not in self._forcing else ():
                self._require_gone(who, author)
        self._format = installation["format"]
        if self._format == 2 and not installation.get("migrating"):
            self.sim.note(author.name, "has migrated the store")
            self._is_migrated, left = True, list(self._formats.values()).count(1)
            self.sim.require(not left, f"The migration ended with {left} runs in format 1")

    def _showed_itself(self, author, record):
        if "at" in record:
            who, at, lasts = "the function", record["at"], TICK_COUNTS_FOR
        else:
            who, at = author, record["seen_at"]
            lasts = 0 if record.get("stopped") else HEARTBEATS_MISSED * record["heartbeat_seconds"]
        now = self.sim.scheduler.now
        since, until = self._live.get(who, (now, now))
        is_unbroken = now < until - SKEW
        self._live[who] = (
            since if is_unbroken else now,
            seconds_of(datetime.fromisoformat(at)) + lasts,
        )

    def _require_gone(self, who, raiser):
        """One that first showed itself after the raiser had looked cannot be waited for."""
        since, until = self._live[who]
        is_live = self.sim.scheduler.now + max(raiser.skew, 0) + SKEW < until
        is_live &= not getattr(who, "dead", False)
        name = getattr(who, "name", who)
        self.sim.require(
            not (is_live and since < raiser.began), f"The format was raised while {name} was live"
        )

    def _interrupt(self, author):
        """Far more often than at any other step, since a migration is so short."""
        fate = self.random.random() if self._is_interrupted else 1
        if fate < 0.15:
            self.sim.faults["migration killed"] += 1
            self.sim.note(author.name, "!! death in the migration")
            author.dead = True
        elif fate < 0.35:
            self.sim.faults["migration paused"] += 1
            self.sim.note(author.name, "!! pause in the migration")
            author.frozen_until = self.sim.trouble_for(self.random.uniform(10, 120))


def _places(put):
    [status] = records_in([put], PoolStatus)
    return [(status.pool, used.place) for used in status.places]


def _is_of_the_migration(put):
    return put.key in (layout.INSTALLATION, layout.MIGRATION, layout.FENCES[0])
