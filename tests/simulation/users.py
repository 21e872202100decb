"""People, who use the real client at awkward moments and on machines that fail too."""

from copy import deepcopy
from datetime import timedelta

from dispatcher.client import Client
from dispatcher.errors import InUse, InvalidInput, NotFound, StoreError
from tests.simulation import adapters
from tests.simulation.actors import Function
from tests.simulation.process import Process
from tests.simulation.profile import HOUR, LONG_SLEEP, USER_SKEW
from tests.simulation.scheduler import EPOCH, moment
from tests.simulation.services import SERVICES
from tests.simulation.stack import Stack

TAGS = ["db", "gpu"]
QUEUES = ["default", "urgent"]
ACTIONS = {
    "submit": 9,
    "cancel": 4,
    "retry": 1,
    "redeploy": 3,
    "change_a_limit": 2,
    "pause_or_resume": 2,
    "backfill": 0.6,
    "delete": 0.5,
    "ask_why": 0.5,
    "check_the_store": 0.4,
}


class Users:
    acts = (3, 12)
    """The fewest and the most things that they do in a seed."""
    migrates = False
    """Whether a record may be written again as it was."""
    models_only = False
    """For a story that interferes with the platforms' models, and so has no real adapter."""

    def __init__(self, sim):
        self.sim, self.random = sim, sim.random
        weights = adapters.WEIGHTS if sim.focus.real_adapters else [5, 2, 2, 1, 2, 1, 3]
        types = self.random.choices(list(SERVICES), weights, k=self.pick(1, 1, 2))
        self.pools = {f"pool{n}": sim.focus.pool_type or kind for n, kind in enumerate(types)}
        self.names = [f"job{n}" for n in range(self.pick(1, 2, 3))]
        self.file = {
            "name": "project",
            "work_pools": [self._pool(name) for name in self.pools],
            "deployments": [self._deployment(name) for name in self.names],
            "concurrency_limits": {tag: self.pick(1, 2) for tag in TAGS[: self.pick(0, 1, 2)]},
        }
        self._weights = [weight * self.pick(0, 1, 1, 3) for weight in ACTIONS.values()]
        self._weights[0] = ACTIONS["submit"]
        if sim.focus.actions:
            self._weights = [sim.focus.actions.count(action) for action in ACTIONS]
        self.busy = 0

    def pick(self, *choices):
        return self.random.choice(choices)

    def act(self, action=None, *details):
        sim = self.sim
        action = action or self.random.choices(list(ACTIONS), self._weights)[0]
        process = Process(sim, "user", "laptop", self.pick(2, 30, USER_SKEW))
        sim.note(process.name, f"sets out to {action} (clock {process.skew:+.0f} s)")
        self.busy += 1
        try:
            getattr(self, action)(Client.using(process.runtime), *details)
            sim.paths[f"user: {action}"] += 1
        except (InUse, InvalidInput, NotFound, StoreError) as error:
            sim.require(
                action not in ("deploy", "let_everything_finish"), f"Could not {action}: {error}"
            )
            sim.note(process.name, f"is told: {error}")
        finally:
            self.busy -= 1
        if sim.function and self.random.random() < 0.5:
            sim.function.wake()

    def claimed(self, run):
        if self.sim.strikes("cancel racing a launch"):
            self.sim.scheduler.spawn(lambda: self.act("cancel", run), self.pick(0, 0, 3, 30))

    def patches(self):
        """Context managers that hold while the seed runs."""
        return ()

    def function(self):
        """The real handler, or else a function that calls the engine at many more odd moments."""
        is_real = not self.sim.focus.rates and self.random.random() < 0.5
        return (Stack if is_real else Function)(self.sim)

    def services(self, engine):
        """What each worker does besides dispatching."""
        return []

    def moved(self, old, new):
        """For those who follow every write of a run. `old` is None for a new one."""

    def committed(self, writes, author):
        """For those who check records other than runs."""

    def made(self, run):
        """For those who know which runs their triggers owe them."""

    def unmade(self):
        return ()

    def may_be_left(self, job):
        """Whether a job may stay on its platform once everything has settled."""
        return False

    def at_rest(self, client):
        """For those who have more to check once everything has settled."""

    def deploy(self, client):
        client.deploy(deepcopy(self.file))

    def submit(self, client):
        count = 60 if self.random.random() < 0.004 else self.pick(1, 1, 2, 4)
        runs = client.runs.submit_many(
            self.pick(*self.names),
            count,
            tags=self.pick([], [], TAGS[:1]),
            start_in=self.pick(None, None, None, timedelta(seconds=45)),
            idempotency_key=self.pick(None, None, None, "key"),
        )
        stored = {run.id for run in runs} & self.sim.promises.runs.keys()
        self.sim.require(len(stored) == count, "A submission was acknowledged and not stored")

    def cancel(self, client, run=None):
        wanted = self.pick(lambda run: run.is_active, lambda run: not run.is_final)
        if run := run or self._some_run(wanted):
            client.runs.cancel(run)
            self.sim.promises.cancellation_acknowledged(run)

    def retry(self, client):
        if run := self._some_run(lambda run: run.is_final):
            self.sim.promises.retries_asked[run] += 1
            client.runs.retry(run)

    def redeploy(self, client):
        deployment = self.pick(*self.file["deployments"])
        match self.pick("slugs", "slugs", "schedules", "route", "limit", "nothing"):
            case "slugs":
                for schedule in deployment["schedules"]:
                    schedule["slug"] = f"s{self.random.getrandbits(16)}"
            case "schedules":
                deployment["schedules"] = self._schedules()
            case "route":
                deployment["work_pool"] = self._route()
            case "limit":
                deployment["concurrency_limit"] = self._deployment_limit()
        self.deploy(client)

    def change_a_limit(self, client):
        limit, pool, tag = self.pick(None, 0, 1, 1, 2, 5), self.pick(*self.pools), self.pick(*TAGS)
        self.pick(
            lambda: client.pools.update(pool, concurrency_limit=limit),
            lambda: client.queues.update(self.pick(*QUEUES), pool, concurrency_limit=limit),
            lambda: client.deployments.set_concurrency_limit(self.pick(*self.names), limit),
            lambda: client.limits.delete(tag) if limit is None else client.limits.set(tag, limit),
        )()

    def pause_or_resume(self, client):
        pool, name = self.pick(*self.pools), self.pick(*self.names)
        group, subject = self.pick(
            (client.pools, pool),
            (client.queues, f"{pool}/{self.pick(*QUEUES)}"),
            (client.deployments, name),
            (client.schedules, name),
        )
        self.pick(group.pause, group.resume)(subject)

    def backfill(self, client):
        name, end = self.pick(*self.names), self.sim.scheduler.now
        start = end - self.sim.profile.seconds / 2
        self.sim.promises.calendar.backfilling(name, start, end, client._rt.process)
        client.schedules.backfill(name, moment(start), moment(end))

    def delete(self, client):
        group, subject = self.pick(
            (client.pools, self.pick(*self.pools)),
            (client.queues, f"{self.pick(*self.pools)}/urgent"),
            (client.deployments, self.pick(*self.names)),
        )
        if not (force := self.pick(True, True, False)):
            self.sim.promises.deleting_unforced.add(client._rt.process)
        group.delete(subject, force=force)

    def ask_why(self, client):
        if run := self._some_run(lambda run: not run.is_final):
            self.sim.require(client.runs.why(run).causes, "A run cannot say why it waits")

    def check_the_store(self, client):
        """While it is in use, a run may be on its way after a deployment that has moved."""
        found = [p for p in client.store.check(repair=True) if p.code != "orphan"]
        self.sim.require(not found, f"The check of a sound store reports {found}")

    def end_schedules(self, client):
        for name, deployment in list(self.sim.promises.deployments.items()):
            if any(schedule.active for schedule in deployment.schedules):
                client.schedules.pause(name)

    def let_everything_finish(self, client):
        """Lifts pauses and limits of 0, and ends the schedules. It mends nothing."""
        self.end_schedules(client)
        promises = self.sim.promises
        for pool in [pool for pool in promises.pools.values() if not pool.deleted]:
            if changes := _unblocking(pool):
                client.pools.update(pool.name, **changes)
            for queue in pool.queues:
                if changes := _unblocking(queue):
                    client.queues.update(queue.name, pool.name, **changes)
        for name, deployment in list(promises.deployments.items()):
            if deployment.paused:
                client.deployments.resume(name)
            if deployment.concurrency_limit == 0:
                client.deployments.set_concurrency_limit(name, 2)
        for tag in [tag for tag, limit in promises.tag_limits.items() if limit.limit == 0]:
            client.limits.set(tag, 2)

    def _some_run(self, wanted):
        ids = [run.id for run in self.sim.promises.runs.values() if wanted(run)]
        return ids and self.pick(*ids)

    def _pool(self, name):
        return {
            "name": name,
            "type": self.pools[name],
            "job_variables": dict(self.sim.service_types[self.pools[name]].variables),
            "concurrency_limit": self.pick(None, None, 1, 2, 4),
            "launches_per_minute": self.pick(None, None, None, None, 6),
            "queues": [{"name": "urgent", "priority": 1, "concurrency_limit": self.pick(None, 2)}],
        }

    def _deployment(self, name):
        return {
            "name": name,
            "command": "true",
            "work_pool": self._route(),
            "tags": self.pick([], [], TAGS[:1], TAGS),
            "concurrency_limit": self._deployment_limit(),
            "schedules": self._schedules(),
            "retries": self.pick(0, 1, 2),
            "crash_retries": self.pick(0, 0, 1),
            "retry_unknown": self.pick(False, False, True),
            "retry_delay_seconds": self.pick(0, 0, 30),
            "timeout_seconds": self.pick(None, None, 45),
            "start_timeout_seconds": self.pick(30, 300, 1800),
            "catchup": self.pick("all", "all", "latest", "none"),
            "max_lateness_seconds": self.pick(None, None, None, 100),
            "jitter_seconds": self.pick(0, 0, 20),
        } | deepcopy(self.sim.focus.deployment or {})

    def _route(self):
        return {"name": self.pick(*self.pools), "work_queue_name": self.pick(*QUEUES)}

    def _deployment_limit(self):
        strategy = self.pick("ENQUEUE", "ENQUEUE", "CANCEL_NEW", "CANCEL_OLD", "KEEP_LATEST")
        return self.pick(None, {"limit": self.pick(1, 2), "collision_strategy": strategy})

    def _schedules(self):
        """Its `line` says which schedule a run is for, whatever the slug and the timing become."""
        profile = self.sim.profile
        span = max(profile.seconds, 2 * HOUR) if LONG_SLEEP in profile.rates else profile.seconds
        return [
            {
                "interval": int(span / self.pick(2, 4)),
                "anchor_date": EPOCH.isoformat(),
                "parameters": {"line": line},
            }
            for line in self.pick("", "", "a", "a", "ab")
        ]


def _unblocking(subject):
    limit = {"concurrency_limit": 2} if subject.concurrency_limit == 0 else {}
    return limit | ({"paused": False} if subject.paused else {})
