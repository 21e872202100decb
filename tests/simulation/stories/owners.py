"""Which project owns what, worked out from the deploys that were asked for and docs/projects.md."""

from collections import defaultdict
from math import inf
from typing import NamedTuple


class Deploy(NamedTuple):
    project: str
    declared: dict
    """For each subject, as (kind, name), the one setting that tells declarations apart.

    A deployment is listed under each name that it might be stored with.
    """
    cleared: set
    """The tag limits that are declared as null."""
    prune: bool
    take_over: bool


class Owners:
    """A deploy may be cut short, so some ownership is sure and some only possible."""

    def __init__(self, sim):
        self.sim, self.require = sim, sim.require
        self.sure = defaultdict(dict)
        """For each subject, what each project that owns it declared."""
        self._possible_until = defaultdict(dict)

    def may_own(self, project, subject, since=inf):
        return self._possible_until[subject].get(project, -inf) >= since

    def pools_with_anothers_queue(self, project, stored):
        return {
            ("pool", name.partition("/")[0])
            for kind, name in stored
            for other in self._possible_until[kind, name]
            if kind == "queue" and other != project and self.may_own(other, (kind, name))
        }

    def committing(self, deploy):
        """Any of its transactions may be the one that holds its claims."""
        project = deploy.project
        for subject in deploy.declared:
            self._possible_until[subject][project] = inf
        for subject, owners in self.sure.items():
            is_declared = subject in deploy.declared
            if deploy.take_over and (is_declared or subject in deploy.cleared):
                self.sure[subject] = owners = {p: v for p, v in owners.items() if p == project}
            if deploy.declared[subject] != owners.get(project) if is_declared else deploy.prune:
                owners.pop(project, None)

    def written(self, deploy, subject, value, is_new):
        who = f"The deploy of {deploy.project}"
        if is_new and subject[0] == "queue" and subject not in deploy.declared:
            self._possible_until[subject][deploy.project] = inf  # A deployment names it.
            return
        is_asked = subject in deploy.declared and deploy.declared[subject] == value
        self.require(is_asked, f"{who} made {subject} {value!r}, which it does not declare")
        for other, theirs in self._rivals(deploy, subject).items():
            self.require(theirs == value, f"{who} changed {subject}, which {other} owns")
        self.sure[subject][deploy.project] = value

    def pruned(self, deploy, subject):
        who = f"The deploy of {deploy.project}"
        for other in self._rivals(deploy, subject):
            self.require(False, f"{who} deleted {subject}, which {other} owns")
        is_ours = deploy.prune and self.may_own(deploy.project, subject)
        # A flow is listed under several names, and only one of those must stay.
        is_declared = subject in deploy.declared and not subject[1].endswith("/daily")
        is_asked = (is_ours and not is_declared) or subject in deploy.cleared
        self.require(is_asked, f"{who} deleted {subject}, which it was not asked to")
        self.sim.paths[f"projects: {subject[0]} pruned"] += 1

    def deleted(self, subject):
        self.sure.pop(subject, None)
        self._end(subject, list(self._possible_until[subject]))

    def completed(self, deploy, stored):
        """All of it has been written, and nothing else since."""
        for subject, value in deploy.declared.items():
            if subject in stored and stored[subject] == value:
                self.sure[subject][deploy.project] = value
                self.sim.paths["projects: shared"] += len(self.sure[subject]) > 1
                if deploy.take_over:
                    self._end(subject, self._possible_until[subject].keys() - {deploy.project})
        for subject in stored if deploy.prune else ():
            if subject not in deploy.declared and self._rivals(deploy, subject):
                self._end(subject, [deploy.project])

    def _rivals(self, deploy, subject):
        return {p: value for p, value in self.sure[subject].items() if p != deploy.project}

    def _end(self, subject, projects):
        """A transaction is not answered until it shows, so others may act as before until then."""
        until, shown_at = self._possible_until[subject], self.sim.database.all_shown_at()
        until |= {p: min(until[p], shown_at) for p in projects if p in until}
