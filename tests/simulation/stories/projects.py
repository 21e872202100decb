"""Two projects on one store, which often want the same names, and deploy at the same moments."""

import json
import re
from copy import deepcopy
from dataclasses import replace
from itertools import count
from unittest.mock import patch

from dispatcher.errors import InvalidInput
from dispatcher.model.events.notifications import Notification
from dispatcher.store.protocol import Put
from dispatcher.store.repositories import config
from dispatcher.store.schema import layout
from tests.simulation.stories.brief import is_of
from tests.simulation.stories.history import History
from tests.simulation.stories.owners import Deploy, Owners
from tests.simulation.users import TAGS, Users

PROJECTS = ("sales", "finance")
NAMES = ("job0", "job1", "daily")
"""The last runs a flow, and is renamed when its `flow_name` is first stated."""
BY_FUNCTION = "run-etl/daily"
REFUSAL = re.compile(r"The (\w+) '([^']+)' belongs to project '(\w+)'")


class ProjectUsers(Users):
    acts = (3, 7)
    actions = (
        *["redeploy"] * 6,
        *["race"] * 2,
        *["give_up_half_way", "roll_back", "submit", "change_a_limit", "delete"],
    )

    def __init__(self, sim):
        sim.profile = replace(sim.profile, seconds=60, pace=30)
        super().__init__(sim)
        self.owners, self._history, self._serial = Owners(sim), History(sim), count()
        self._files = {project: self._new_file(project) for project in PROJECTS}
        self._in_parts = self.random.random() < 0.35 or "give_up_half_way" in sim.focus.actions
        self._giving_up = set()
        self._stored, self._notifications, self._versions = {}, {}, {}
        self._deploys, self._rollbacks, self._last_commit = {}, {}, {}

    def act(self, action=None, *details):
        super().act(action or self.pick(*self.sim.focus.actions or self.actions), *details)

    def patches(self):
        """As when a large deploy takes several transactions."""
        if self._in_parts:
            most, real = self.pick(1, 2, 3, 5), config.fitting
            yield patch.object(config, "fitting", lambda units, rest: real(units[:most], rest))

    # What they do

    def deploy(self, client):
        self._send(client, PROJECTS[0], prune=False, take_over=False)

    def redeploy(self, client, project=None):
        project = project or self.pick(*PROJECTS)
        self._edit(self._files[project])
        self._send(client, project, self.random.random() < 0.5, self.random.random() < 0.25)

    def race(self, client):
        self.sim.scheduler.spawn(lambda: self.act("redeploy", PROJECTS[0]))
        self.redeploy(client, PROJECTS[1])

    def give_up_half_way(self, client):
        self._giving_up.add(client._rt.process)
        self.redeploy(client)

    def roll_back(self, client):
        if names := [name for name, versions in self._versions.items() if len(versions) > 1]:
            self._rollbacks[client._rt.process] = name = self.pick(*names)
            client.deployments.rollback(name)

    def roll_back_in_a_race(self, client):
        """The deployment has been renamed, and someone else changes it during the rollback."""
        file = self._files[PROJECTS[0]]
        for _ in range(3):
            self._edit(file, "rename")
            self._send(client, PROJECTS[0], prune=False, take_over=True)
        self.sim.scheduler.spawn(lambda: self.act("roll_back"))
        self.sim.scheduler.spawn(lambda: self.act("change_the_flow"))

    def change_the_flow(self, client):
        if self.pick(True, False):
            client.deployments.pause(BY_FUNCTION)
        else:
            client.deployments.set_concurrency_limit(BY_FUNCTION, 10 + next(self._serial))

    def take_over_and_leave(self, client):
        """No deployment uses the pools, which one project takes from the other and then drops."""
        for project in PROJECTS:
            self._files[project]["deployments"] = []
            self._files[project]["work_pools"] = [self._own_pool(p, project) for p in self.pools]
            self._send(client, project, prune=True, take_over=True)
        self._files[project]["work_pools"] = []
        self._send(client, project, prune=True, take_over=False)

    def _send(self, client, project, prune, take_over):
        sim, process, file = self.sim, client._rt.process, deepcopy(self._files[project])
        cleared = {("limit", tag) for tag, n in file["concurrency_limits"].items() if n is None}
        deploy = self._deploys[process] = Deploy(
            project, _declared(file), cleared, prune, take_over
        )
        sim.note(process.name, f"deploys {deploy}")
        alone = [s for s in self._stored if self._is_surely_alone(project, s)]
        unnamed = BY_FUNCTION in (s[1] for s in alone) and self._unnamed_flow()
        try:
            client.deploy(file, prune=prune, take_over=take_over)
        except InvalidInput as error:
            if not (refusals := REFUSAL.findall(str(error))):
                raise
            return self._refused(process, deploy, refusals)
        if all(at < process.began for who, at in self._last_commit.items() if who is not process):
            self._check_done(deploy, file, alone)
            self._check_renamed(file, unnamed)
            self.owners.completed(deploy, self._stored)
        return None

    # What they are promised

    def committed(self, writes, author):
        if not any(isinstance(write, Put) and write.key in layout.FENCES for write in writes):
            return
        self._last_commit[author] = self.sim.scheduler.now
        if author in self._giving_up and self.pick(True, False):
            self.sim.note(author.name, "!! death in a deploy")
            self.sim.faults["deploy killed"] += 1
            author.dead = True
        for write in writes:
            if is_of(write, Notification):
                is_put = isinstance(write, Put)
                self._notifications = {"team": json.loads(write.body)["tags"][0]} if is_put else {}
        before, self._stored = self._stored, self._settings()
        if deploy := self._deploys.get(author):
            self.owners.committing(deploy)
        for subject in [s for s in before if s not in self._stored]:
            if deploy:
                self.owners.pruned(deploy, subject)
            self.owners.deleted(subject)
            self._versions.pop(subject[1], None)
        for subject, value in self._stored.items():
            if subject not in before or before[subject] != value:
                self._changed(author, subject, value, is_new=subject not in before)
        if deploy and not self._in_parts:
            self.owners.completed(deploy, self._stored)
        self._history.committed(is_rollback=author in self._rollbacks)
        self._check_deployments()

    def _changed(self, author, subject, value, is_new):
        kind, name = subject
        if author in self._deploys:
            self.owners.written(self._deploys[author], subject, value, is_new)
        elif author in self._rollbacks and not (kind == "queue" and is_new):
            is_earlier = name == self._rollbacks[author] and value in self._versions.get(name, ())
            self.sim.require(is_earlier, f"A rollback made {subject} {value!r}")
            self.sim.paths["projects: rolled back"] += 1
        if kind == "deployment":
            self._versions.setdefault(name, []).append(value)

    def _check_deployments(self):
        """After every transaction, since a deploy may stop at any."""
        promises, require, answering = self.sim.promises, self.sim.require, {}
        for key, deployment in promises.deployments.items():
            pool = promises.pools.get(deployment.pool)
            has_route = pool and not pool.deleted and deployment.queue in pool.all_queues()
            require(has_route, f"{key} has lost {deployment.pool}/{deployment.queue}")
            for name in (key, deployment.shown_name):
                require(answering.setdefault(name, key) == key, f"Two deployments are named {name}")

    def _refused(self, process, deploy, refusals):
        self.sim.note(process.name, f"is refused {refusals}")
        self.sim.paths["projects: refused"] += 1
        self.sim.require(not deploy.take_over, "A take-over was refused")
        for kind, name, owner in () if self._in_parts else refusals:
            subjects = [(kind, name), *[("pool", name.partition("/")[0])] * (kind == "queue")]
            owns = any(self.owners.may_own(owner, s, process.began) for s in subjects)
            self.sim.require(owns and owner != deploy.project, f"{owner} is said to own {name}")

    def _check_done(self, deploy, file, alone):
        """For a deploy that succeeded with no other change beside it."""
        who, deployments = f"The deploy of {deploy.project}", self.sim.promises.deployments.values()
        for subject, value in deploy.declared.items():
            is_stored = subject[0] == "deployment" or self._stored.get(subject, "absent") == value
            self.sim.require(is_stored, f"{who} succeeded, and {subject} is not as it declares")
        shown = {deployment.description: deployment.shown_name for deployment in deployments}
        for one in file["deployments"]:
            names = _names(one)[-1:] if "flow_name" in one else shown.values()
            is_stored = shown.get(one["description"]) in names
            self.sim.require(is_stored, f"{who} succeeded, and {one['name']} is not as it declares")
        used = {("pool", d.pool) for d in deployments}
        used |= {("queue", f"{d.pool}/{d.queue}") for d in deployments}
        used |= self.owners.pools_with_anothers_queue(deploy.project, self._stored)
        for subject in alone if deploy.prune else ():
            is_left = subject in self._stored and subject not in {*deploy.declared, *used}
            self.sim.require(not is_left, f"{who} did not prune {subject}")

    def _unnamed_flow(self):
        """The entrypoint of the one deployment of a flow, if it has its function's name."""
        flows = [d for d in self.sim.promises.deployments.values() if d.entrypoint]
        return len(flows) == 1 and not flows[0].declared_name and flows[0].entrypoint

    def _check_renamed(self, file, entrypoint):
        """It must stay the same record, for its runs and slots are under its first name."""
        for one in file["deployments"]:
            if "flow_name" in one and one["entrypoint"] == entrypoint:
                self.sim.paths["projects: renamed"] += 1
                is_kept = self._stored.get(("deployment", BY_FUNCTION)) == one["description"]
                self.sim.require(is_kept, f"{BY_FUNCTION} was not renamed, and lost its runs")

    def _is_surely_alone(self, project, subject):
        others = (other for other in PROJECTS if other != project)
        is_shared = any(self.owners.may_own(other, subject) for other in others)
        return project in self.owners.sure[subject] and not is_shared

    def _settings(self):
        promises = self.sim.promises
        found = {("limit", tag): one.limit for tag, one in promises.tag_limits.items()}
        found |= {("deployment", key): d.description for key, d in promises.deployments.items()}
        found |= {("notification", name): tag for name, tag in self._notifications.items()}
        for pool in (pool for pool in promises.pools.values() if not pool.deleted):
            found["pool", pool.name] = pool.concurrency_limit
            queues = (queue for queue in pool.queues if queue.name != "default")
            found |= {("queue", f"{pool.name}/{q.name}"): q.concurrency_limit for q in queues}
        return found

    # Their files

    def _new_file(self, project):
        pools = [self._own_pool(name, project) for name in self.pools]
        file = {"name": project, "work_pools": pools, "concurrency_limits": {}, "deployments": []}
        for part in ("deployment", "limit", "notification"):
            self._edit(file, part)
        return file

    def _edit(self, file, part=None):
        project, pick = file["name"], self.pick
        match part or pick(
            *["deployment"] * 3, *["rename"] * 2, "pool", "pool", "empty", "limit", "notification"
        ):
            case "deployment":
                name = pick(*NAMES, f"{project}-job")
                kept = [one for one in file["deployments"] if one["name"] != name]
                is_dropped = len(kept) < len(file["deployments"]) and pick(True, False)
                file["deployments"] = kept + [self._own_deployment(name, project)] * (
                    not is_dropped
                )
            case "rename":
                kept = [one for one in file["deployments"] if one["name"] != "daily"]
                flow = next((one for one in file["deployments"] if one not in kept), None)
                named = {"flow_name": pick("ETL", project)} if flow else {}
                flow = (flow or self._own_deployment("daily", project)) | named
                flow["description"] = f"{project} {next(self._serial)}"
                file["deployments"] = [*kept, flow]
            case "pool":
                name = pick(*self.pools)
                kept = [one for one in file["work_pools"] if one["name"] != name]
                file["work_pools"] = kept + [self._own_pool(name, project)] * pick(0, 1, 1)
            case "empty":
                file["deployments"] = []
                file["work_pools"] = [pool | {"queues": []} for pool in file["work_pools"]]
            case "limit":
                file["concurrency_limits"] = pick({}, *({tag: pick(2, 2, 2, 3)} for tag in TAGS))
                if not part and self.random.random() < 0.2:
                    file["concurrency_limits"] = {TAGS[0]: None}
            case "notification":  # No run has its tag, so it sends nothing.
                team = {"name": "team", "webhook": {"secret": "url"}, "tags": [pick(*"aaab")]}
                file["notifications"] = pick([], [team])

    def _own_pool(self, name, project):
        queues = self.pick([], ["urgent"], [project], ["urgent", project])
        return self._pool(name) | {
            "concurrency_limit": self.pick(2, 2, 2, 2, 3),
            "launches_per_minute": None,
            "queues": [
                {"name": queue, "priority": 1, "concurrency_limit": self.pick(2, 2, 2, 3)}
                for queue in queues
            ],
        }

    def _own_deployment(self, name, project):
        deployment = self._deployment(name) | {"description": f"{project} {next(self._serial)}"}
        deployment["work_pool"]["work_queue_name"] = self.pick("default", "urgent", project)
        deployment["schedules"] = self.pick([], deployment["schedules"][:1])
        if name == "daily":
            del deployment["command"]
            deployment["entrypoint"] = f"{self.pick('shared', project)}.py:run_etl"
        return deployment


def _names(deployment):
    """Those that it may be stored under. The last is the one to show, if that is stated."""
    if "entrypoint" not in deployment:
        return [deployment["name"]]
    stated = [deployment["flow_name"]] if "flow_name" in deployment else ["ETL", *PROJECTS]
    return [BY_FUNCTION, *(f"{flow}/daily" for flow in stated)]


def _declared(file):
    found = {("limit", tag): n for tag, n in file["concurrency_limits"].items() if n is not None}
    found |= {("notification", n["name"]): n["tags"][0] for n in file.get("notifications", ())}
    for one in file["deployments"]:
        found |= {("deployment", name): one["description"] for name in _names(one)}
    for pool in file["work_pools"]:
        found["pool", pool["name"]] = pool["concurrency_limit"]
        for queue in pool["queues"]:
            found["queue", f"{pool['name']}/{queue['name']}"] = queue["concurrency_limit"]
    return found
