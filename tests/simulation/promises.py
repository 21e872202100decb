"""The promises, checked at every commit and every launch, against what really happened."""

from collections import Counter, defaultdict
from math import inf

from dispatcher.model.config.deployments import Deployment, LatestSubmission, TagLimit
from dispatcher.model.config.pools import Pool
from dispatcher.model.runs import Phase, Reason, Run, State
from dispatcher.store.protocol import Add, Delete, Item, Put, Range
from dispatcher.store.schema import encoding, layout
from dispatcher.store.schema.kinds import kind_at
from tests.simulation import outputs
from tests.simulation.actors import PREFETCH
from tests.simulation.calendar import Calendar
from tests.simulation.outcomes import Outcomes
from tests.simulation.profile import HOUR, MINUTE, PASSING, SKEW
from tests.simulation.scheduler import seconds_of


def _stored(model, put):
    return encoding.decode(model, Item(put.key, None, put.body))


class Promises:
    def __init__(self, sim):
        self.sim, self.require = sim, sim.require
        self.runs, self.pools, self.deployments, self.tag_limits = {}, {}, {}, {}
        self.calendar, self._outcomes = Calendar(sim), Outcomes(sim)
        self.retries_asked = Counter()
        self.deleting_unforced, self._last_submitted = set(), {}
        self.progressed_at = 0
        self._retries_made, self._most_retries = Counter(), Counter()
        self._active, self._holders = {}, set()
        self._stakes = 0.5
        self._jobs = defaultdict(list)
        self._unseen = set()
        """Attempts whose claim did not show yet when a limit was set, and which it may miss."""
        self._given_up = set()
        """Attempts that were said to have an unknown outcome. Their jobs may still be running."""

    def committed(self, writes, author):
        moves, counted = [], False
        for write in writes:
            counted |= isinstance(write, Add)
            if not isinstance(write, Put | Delete):
                continue
            kind = (found := kind_at(write.key)) and found.model
            name = write.key.sort.rpartition(layout.SEP)[2]
            if write.key.partition == layout.ACTIVE_RUNS:
                (self._holders.add if isinstance(write, Put) else self._holders.discard)(name)
            elif self._is_rewritten(kind, name, write):
                continue
            elif kind is Run and isinstance(write, Put):
                new = _stored(Run, write)
                moves.append((self.runs.get(new.id), new))
                self.runs[new.id] = self._active[new.id] = new
                if not new.is_active:
                    del self._active[new.id]
            elif kind in (Pool, Deployment, TagLimit):
                self._declared(kind, name, write, author)
            elif kind is LatestSubmission and isinstance(write, Put):
                latest = _stored(kind, write)
                self._last_submitted[latest.deployment] = latest.run_id
        for _, new in moves:
            self.sim.note(author.name, _describe(self.sim.label(new.key("")), new))
        for old, new in moves:
            self._moved(old, new)
            self._outcomes.moved(self.sim.label((old or new).key("")), old, new, self._job_of(old))
        if moves:
            is_launching = any(run.current.handle is None for run in self._active.values())
            self._stakes = 2 if is_launching else 1 if self._active else 0.5
        if counted or moves:
            self._check_slots()
        self.sim.users.committed(writes, author)
        if self.sim.function:
            self.sim.function.committed(writes)

    def launched(self, service, job):
        """No attempt is launched twice, and no job runs that its run does not account for."""
        sim, key, run = self.sim, job.key, self.runs[job.key.run_id]
        label, earlier = sim.label(key), self._jobs[run.id]
        fate = f"ends at {job.ends_at:.1f}: {job.reason or job.exit_code}"
        sim.note("platform", f"starts {label}, which shows from {job.visible_at:.1f} and {fate}")
        # A job that its platform disowned may be stopped before it begins, and then is not one.
        # Nor can one be adopted once the platform has forgotten it.
        counted = (
            other
            for other in earlier
            if not other.disowned or (other.starts_at < inf and service.find(other.key))
        )
        twice = any(other.key.attempt == key.attempt for other in counted)
        self.require(not twice, f"The attempt {label} was launched twice")
        if not (run.is_active and run.key(key.installation) == key):
            excused = job.late or key[1:] in self._given_up
            self.require(excused, f"{label} was launched after its attempt gave back its slots")
            sim.paths["job arrived after its attempt"] += 1
            job.stray = True
        earlier.append(job)
        allowed = (1 + self._most_retries[run.id]) * (1 + self._retries_made[run.id])
        ran = sum(not other.stray for other in earlier)
        self.require(ran <= allowed, f"{label} is job {ran} of a run that is allowed {allowed}")

    def stakes(self):
        """How much there is to lose just now, so that faults are spent where they can tell."""
        return self._stakes

    def cancellation_acknowledged(self, run_id):
        run = self.runs[run_id]
        heeded = run.is_final or run.state is State.CANCELLING or self.retries_asked[run_id]
        self.require(heeded, f"{self.sim.label(run.key(''))} was cancelled and is {run.state}")

    def unsettled(self):
        """What has yet to happen, once nothing goes wrong and nothing new is asked."""
        label = self.sim.label
        for run in self.runs.values():
            if not run.is_final:
                yield f"{label(run.key(''))} is {run.state} in {run.pool}/{run.queue}"
        for service in self.sim.services.values():
            left = (job for job in service.leftovers() if not self.sim.users.may_be_left(job))
            yield from (f"{label(job.key)} is left on its platform" for job in left)
        yield from self.calendar.unfired()
        yield from self.sim.users.unmade()

    def _is_rewritten(self, kind, name, write):
        """Whether a migration has left the record as it was."""
        if not isinstance(write, Put) or not self.sim.users.migrates:
            return False
        new = kind in (Run, Deployment) and _stored(kind, write)
        old = new and (self.runs.get(new.id) if kind is Run else self.deployments.get(name))
        return old and old.model_dump() == new.model_dump()

    def _job_of(self, run):
        jobs = reversed(self._jobs[run.id]) if run else ()
        return next((job for job in jobs if job.key.attempt == run.attempt), None)

    def _declared(self, kind, name, write, author):
        known = {Pool: self.pools, Deployment: self.deployments, TagLimit: self.tag_limits}[kind]
        if isinstance(write, Put):
            known[name] = _stored(kind, write)
            self.sim.note(author.name, f"declares {name}: {_settings(known[name])}")
        else:
            known.pop(name, None)
            self.sim.note(author.name, f"deletes {name}")
        for run in self._active.values():
            if self.sim.database.hides(layout.active_run_key(run.pool, run.id)):
                self._unseen.add(run.key(""))
        if kind is Deployment:
            self.calendar.declared(name, known.get(name), author)
            if name not in known:
                self._deleted(name, author)

    def _deleted(self, deployment, author):
        run = self.runs.get(self._last_submitted.pop(deployment, None))
        if run and author in self.deleting_unforced:
            self.require(run.is_final, f"{deployment} was deleted, unforced, with a run unfinished")

    def _moved(self, old, new):
        label, paths = self.sim.label(new.key("")), self.sim.paths
        if old is None or (old.state, old.attempt) != (new.state, new.attempt):
            self.progressed_at = self.sim.scheduler.now
            if new.is_final:
                paths[f"run: {new.state} ({new.reason or 'exit code'})"] += 1
        self.sim.users.moved(old, new)
        wrongly = new.reason is Reason.REFUSED and PASSING in new.message
        self.require(not wrongly, f"{label} was refused for good, where it should have waited")
        if old is None:
            self.sim.users.made(new)
            if new.created_by.startswith("schedule:"):
                self.calendar.fired(new, self.deployments[new.deployment])
            return
        self.require(new.key("") >= old.key(""), f"{label} went back to an earlier attempt")
        if old.is_final:
            self._retries_made[new.id] += 1
            asked = self._retries_made[new.id] <= self.retries_asked[new.id]
            self.require(asked, f"{label} had finished as {old.state}, and was changed")
        if old.state is State.CANCELLING:
            kept = new.state in (State.CANCELLING, State.CANCELLED)
            self.require(kept, f"{label} was being cancelled, and is {new.state}")
        if old.is_active and new.is_active:
            same = (old.attempt, old.current.claimed_at) == (new.attempt, new.current.claimed_at)
            self.require(same, f"{label} was claimed while it was active")
            paths["launch replayed"] += old.current.token != new.current.token
            paths["run taken over"] += old.current.owner != new.current.owner
            paths["unknown lifted"] += bool(
                old.current.unknown_since and not new.current.unknown_since
            )
        elif new.is_active:
            self._check_claim(label, new)
            # A retry that one version of its deployment granted stands under the next.
            retries = new.policy.retries + new.policy.crash_retries
            self._most_retries[new.id] = max(retries, self._most_retries[new.id])
            self.sim.users.claimed(new.id)
        elif old.is_active:
            self._check_ending(self.sim.label(old.key("")), old, new)

    def _check_claim(self, label, run):
        """No claim takes a limit above its value, by the configuration at its commit."""
        pool, deployment = self.pools[run.pool], self.deployments.get(run.deployment)
        queue = pool.all_queues().get(run.queue)
        routed = deployment and (deployment.pool, deployment.queue) == (run.pool, run.queue)
        self.require(routed and queue and not pool.deleted, f"{label} was claimed off its route")
        paused = pool.paused or queue.paused or deployment.paused
        self.require(not paused, f"{label} was claimed during a pause")
        due = seconds_of(run.due) <= self.sim.scheduler.now + SKEW + PREFETCH
        self.require(due, f"{label} was claimed before it was due")
        others = [o for o in self._active.values() if o is run or o.key("") not in self._unseen]
        in_pool = [other for other in others if other.pool == run.pool]
        uses = {
            "pool": (pool.concurrency_limit, len(in_pool)),
            "queue": (queue.concurrency_limit, sum(o.queue == run.queue for o in in_pool)),
            "deployment": (
                deployment.concurrency_limit,
                sum(other.deployment == run.deployment for other in others),
            ),
        }
        for tag in (tag for tag in run.tags if tag in self.tag_limits):
            uses[tag] = (self.tag_limits[tag].limit, sum(tag in other.tags for other in others))
        for scope, (limit, used) in uses.items():
            within = limit is None or used <= limit
            self.require(within, f"{label} takes the {scope} limit of {limit} to {used}")

    def _check_ending(self, label, old, new):
        """Slots come back only when the job has ended, and the run tells the truth about it."""
        sim, now = self.sim, self.sim.scheduler.now
        job = next((j for j in reversed(self._jobs[old.id]) if j.key.attempt == old.attempt), None)
        ended = new.attempts and new.current.number == old.attempt and new.current
        if ended and "Check whether the job did its work" in _said(old, new):
            return self._check_giving_up(label, old, job)
        if job and job.late and not (ended and ended.handle):
            sim.paths["job arrived after its attempt"] += 1
            job.stray = True  # It came after the last look, or too late to show in it.
        elif job is None:
            sim.paths["attempt: never started" if ended else "attempt: back to the queue"] += 1
            self.require(new.state is not State.COMPLETED, f"{label} completed with no job")
        elif not job.late or job.phase(now) is Phase.ENDED or not ended.reason:
            runs_on = sim.services[old.current.platform].runs_on(job)
            self.require(not runs_on, f"{label} gave up its slots, and runs on")
            self.require(ended and ended.reason is not Reason.NEVER_STARTED, f"{label} did start")
            self._check_outcome(label, old, new, job)
        return None

    def _check_outcome(self, label, old, new, job):
        attempt = new.current
        if (
            attempt.output_names
            and not attempt.stopping
            and (job.exit_code, job.reason) == (0, None)
        ):
            outputs.check_ending(self.sim, label, old, new, job)
        elif not attempt.stopping:
            told = (attempt.exit_code, attempt.reason, attempt.restarted)
            true = (job.exit_code, job.reason, job.restarted)
            self.require(told == true, f"{label} is said to have ended as {told}, not {true}")
            succeeded = (job.exit_code, job.reason) == (0, None)
            self.require(succeeded == (new.state is State.COMPLETED), f"{label} is {new.state}")
            error = job.starts_at < inf and seconds_of(attempt.ended_at) - job.ends_at
            self.require(abs(error) < 1, f"{label} is said to have ended {error:+.0f} s off")
        elif attempt.stopping is Reason.TIMEOUT:
            had = job.ends_at - job.starts_at + SKEW
            self.require(had >= old.policy.timeout_seconds, f"{label} was timed out early")

    def _check_giving_up(self, label, old, job):
        service, attempt = self.sim.services[old.current.platform], old.current
        self._given_up.add(old.key("")[1:])
        self.sim.paths["attempt: outcome unknown"] += 1
        if job and not job.late and service.find(job.key):
            unseen = attempt.unknown_since, 6 * MINUTE if service.local else 6 * HOUR
            waited = any(
                since and self.sim.scheduler.now - seconds_of(since) + SKEW >= patience
                for since, patience in (unseen, (attempt.stopping_since, 6 * HOUR))
            )
            self.require(waited, f"{label} was given up on while its platform still had it")

    def _check_slots(self):
        """No slot leaks."""
        counters = self.sim.database.table.read(Range(layout.COUNTERS))
        counted = {item.key.sort: item.total for item in counters if item.total}
        held = dict(Counter(slot for run in self._active.values() for slot in run.slots))
        self.require(counted == held, f"The counters say {counted}, and the runs hold {held}")
        self.require(self._holders == self._active.keys(), "The list of active runs is wrong")


def _said(old, new):
    return " ".join(step.message for step in new.history[-2:] if step not in old.history)


def _describe(label, run):
    facts = [f"{run.deployment} in {run.pool}/{run.queue}, due {seconds_of(run.due):.1f}"]
    if run.is_active:
        attempt = run.current
        facts = [f"{attempt.owner}'s until {seconds_of(attempt.lease_until):.1f}"]
        flags = ("handle", "started_at", "replayed", "stopping", "unknown_since")
        facts += [flag for flag in flags if getattr(attempt, flag)]
    message = "" if " by " in run.message[:13] else run.message[:90]  # Not the user's name.
    return f"{label} {run.state} ({', '.join(facts)}) {message}".rstrip()


def _settings(record):
    names = ("type", "pool", "queue", "limit", "concurrency_limit", "paused", "deleted")
    given = record.model_dump(include=set(names), exclude_defaults=True)
    facts = [f"{name}={value}" for name, value in given.items()]
    for queue in getattr(record, "queues", ()):
        facts.append(f"{queue.name} ({_settings(queue)})")
    for schedule in getattr(record, "schedules", ()):
        line = schedule.parameters["line"]
        state = "every" if schedule.active else "paused, every"
        facts.append(f"{line}/{schedule.id} {state} {schedule.timing.interval:g} s")
    return ", ".join(facts)
