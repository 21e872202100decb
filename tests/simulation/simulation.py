"""One seed's story: a day of faults and users, then calm, in which everything must settle."""

import logging
import sys
import traceback
from collections import Counter
from contextlib import ExitStack
from functools import cache
from itertools import count
from math import ceil, inf
from pathlib import Path
from random import Random
from unittest.mock import patch

from dispatcher.client import Client
from dispatcher.client.writes import submit
from dispatcher.clock import Clock
from dispatcher.engine import groups, scheduler
from dispatcher.engine.dispatch import record
from dispatcher.secrets.vault import Vault
from dispatcher.store.schema import encoding
from tests.simulation.actors import Station, process_table
from tests.simulation.adapters import RealServices, has_real_adapters
from tests.simulation.process import Process
from tests.simulation.profile import HOUR, LONG_SLEEP, MINUTE, Focus, Profile
from tests.simulation.promises import Promises
from tests.simulation.scheduler import Scheduler
from tests.simulation.services import SERVICES
from tests.simulation.stack import handler_patches
from tests.simulation.store import Database
from tests.simulation.stories import STORIES, story_of

STUCK_AFTER = HOUR
"""Longer than any start timeout here, and far shorter than the deadline on an unknown outcome."""
MAX_STEPS = 500_000


class Broken(BaseException):
    """A promise was broken. Nothing in the product catches this."""


def _parsed_once(real=encoding._parsed):
    """Records never change, so the oracle and every reader of one text can share its parts."""
    parsed = cache(real)
    return lambda model, body: parsed(model, body).but()


def focus_of(seed, story):
    real_adapters = has_real_adapters(seed) and not STORIES[story].models_only
    return Focus(story=story, real_adapters=real_adapters)


class Simulation:
    def __init__(self, seed, focus=None):
        self.seed, self.random = seed, Random(seed)
        self.focus = focus or focus_of(seed, story_of(seed))
        self.profile = Profile.drawn(self.random, self.focus)
        self.scheduler = Scheduler()
        self.faults, self.paths, self.trace = Counter(), Counter(), []
        self.steps, self.broken, self.processes = 0, None, []
        self._rates, self._pace, self._troubled_until = {}, self.profile.pace, 0
        self.faulty, self.asleep_until = False, 0
        self._rests_until = 0
        """The end of the waits that `rest` adds, without those that the product asks for."""
        self.vault = Vault(None, Path("unused"), Clock())
        self.database, self.promises = Database(self), Promises(self)
        self.service_types = RealServices(self.random) if self.focus.real_adapters else SERVICES
        self.users = STORIES[self.focus.story](self)
        kinds = dict.fromkeys(self.users.pools.values())
        self.services = {kind: self.service_types[kind](self) for kind in kinds}
        self.function = None

    def run(self):
        """Afterwards, `broken` says which promise was, if any."""
        with ExitStack() as stack:
            stack.enter_context(patch.object(submit, "_sequence", count()))
            stack.enter_context(patch.object(encoding, "_parsed", _parsed_once()))
            for change in handler_patches(self):
                stack.enter_context(change)
            for part in (self.users, *self.services.values()):
                for change in part.patches():
                    stack.enter_context(change)
            # So that a small group takes several pages and commits.
            stack.enter_context(patch.object(groups, "WRITES_PER_COMMIT", 2))
            stack.enter_context(patch("dispatcher.model.runs.groups.PAGE_BYTES", 6))
            stack.enter_context(patch("psutil.Process", process_table(self)))
            stack.callback(logging.disable, logging.root.manager.disable)
            logging.disable()
            for module in (groups, record, scheduler):
                stack.enter_context(patch.object(module.log, "error", self._logged))
            try:
                self.scheduler.run(self._story)
            except Broken:
                pass
            except Exception:
                self.broken = f"An error escaped:\n{traceback.format_exc()}"
            for process in self.processes:
                process.dead = True
            self.scheduler.close()
        return self

    def report(self, lines=None):
        trace = [f"{at:10.2f}  {who:12} {what}" for at, who, what in self.trace[-(lines or 0) :]]
        verdict = f"Seed {self.seed} at {self.scheduler.now:.2f} s: {self.broken or 'all is well'}"
        return "\n".join([*trace, verdict])

    # For the parts of the simulation

    def note(self, who, what):
        self.trace.append((self.scheduler.now, who, what))

    def label(self, key):
        return f"{key.run_id[:6]}#{key.attempt}.{key.submission}"

    def require(self, condition, complaint):
        if not condition:
            self.broken = self.broken or complaint
            raise Broken

    def _logged(self, message, *values, **__):
        """These modules pass over a run or deployment that fails, which none here should."""
        self.crashed("the engine", sys.exception() or RuntimeError(message % values))

    def crashed(self, who, error):
        self.require(False, f"{who} met a bug:\n{''.join(traceback.format_exception(error))}")

    def count_step(self):
        self.steps += 1
        if self.steps > MAX_STEPS:
            self.require(False, "It never comes to rest")

    def strikes(self, fault, danger=1, who=None, where=""):
        rate = self._rates.get(fault)
        if not rate or self.random.random() >= rate * danger:
            return False
        self.faults[fault] += 1
        if who:
            self.note(who, f"!! {fault} {where}".rstrip())
        return True

    def trouble_for(self, seconds):
        """When a trouble that begins now will end. Calm is counted from the last such time."""
        until = self.scheduler.now + seconds
        self.note("", f"   until {until:.1f}")
        self._troubled_until = max(self._troubled_until, until)
        return until

    def wait_for_calm(self, seconds=0):
        """Until nobody can still act on what they knew, and then for so long."""
        self.scheduler.sleep(max(0, self._troubled_until + 30 - self.scheduler.now) + seconds)

    def fall_asleep(self, seconds):
        """As when one laptop runs it all. Jobs go on, and their platforms forget them."""
        self.asleep_until = self.trouble_for(seconds)
        self._rates = self._rates | {LONG_SLEEP: 0}

    def rest(self, at_least, beats=1):
        """Everyone comes back on the same beats, so that they meet."""
        now, pace = self.scheduler.now, self._pace * beats
        beat = ceil(max(now + at_least + 1e-3, self.asleep_until) / pace) * pace
        self._rests_until = max(self._rests_until, beat - at_least)
        return beat - now + self.random.random() ** 2 * 20 * self.profile.latency

    # The story

    def _story(self):
        self.users.act("deploy")
        self.faulty, self._rates, self._pace = True, self.profile.rates, self.profile.pace
        self._hire()
        seconds, random = self.profile.seconds, self.random
        for _ in range(random.randint(*self.users.acts)):
            delay = self.rest(random.random() ** 1.5 * seconds * 0.9)
            self.scheduler.spawn(lambda: self.faulty and self.users.act(), delay)
        self.scheduler.spawn(lambda: self.users.act("submit"))
        self.scheduler.after(random.uniform(0, seconds / 3), self._disasters)
        self.scheduler.sleep(seconds)

        self.faulty, self._rates = False, {}
        self.note("", "Faults stop")
        if self.users.busy:  # Someone is frozen, and may yet undo this.
            self.users.act("end_schedules")
        while self.users.busy:
            self.scheduler.sleep(self._pace)
        self.users.act("let_everything_finish")
        self._settle()
        auditor = Client.using(Process(self, "auditor").runtime)
        self.users.at_rest(auditor)
        problems = auditor.store.check()
        self.require(not problems, f"At rest, the store's check finds {problems}")

    def _hire(self):
        pulled = [name for name, kind in self.users.pools.items() if not kind.endswith(":push")]
        if len(pulled) < len(self.users.pools) or self.random.random() < 0.4:
            self.function = self.users.function()
            self.scheduler.spawn(self.function.keep_ticking)
        for pool in pulled:
            for host in self.random.choice(["a", "aa", "ab", "ab", "aab"]):
                self.scheduler.spawn(Station(self, pool, f"host-{host}").keep_staffed)

    def _disasters(self):
        def length():
            return self.random.uniform(0.2, 1) * self.profile.seconds

        for kind, service in self.services.items():
            if self.strikes("platform outage", 1, "platform", kind):
                service.down_until = self.trouble_for(length())
                self.faults["platform outage of hours"] += (
                    service.down_until > self.scheduler.now + 2 * HOUR
                )
            if service.is_real and self.strikes("expired credentials", 1, "platform", kind):
                service.expired_until = self.trouble_for(length())
            if service.local and self.strikes("host reboot", 1, "host-a"):
                service.reboot("host-a")
                for process in self.processes:
                    process.dead |= process.host == "host-a"
        if self.function and self.strikes("function outage", 1, "function"):
            self.function.off_until = self.trouble_for(length())

    def _settle(self):
        scheduler, promises = self.scheduler, self.promises
        calm_from, rested_at = scheduler.now, self._rests_until
        while (waiting := next(promises.unsettled(), None)) or self._is_sending():
            jobs = [job for service in self.services.values() for job in service.jobs.values()]
            ends = [job.ends_at for job in jobs if job.ends_at < inf]
            idle = scheduler.now - max(calm_from, promises.progressed_at)
            hope = max(scheduler.now - idle, self._troubled_until, rested_at, *ends)
            self.require(scheduler.now < hope + STUCK_AFTER, f"It does not settle: {waiting}")
            self._pace = 40 if idle < MINUTE else 200 if idle < 10 * MINUTE else 10 * MINUTE
            scheduler.sleep(self._pace)

    def _is_sending(self):
        """Someone who is frozen or stalled may yet act on what they knew."""
        return self.scheduler.now < self._troubled_until + 30
