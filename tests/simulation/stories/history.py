"""Each deployment's versions as they were written, and what docs/projects.md says of a rollback."""

from collections import defaultdict


class History:
    def __init__(self, sim):
        self.sim, self.require = sim, sim.require
        self._stored = {}
        self._settings = defaultdict(dict)
        """For each deployment, by number, what tells its versions apart. It outlasts a deletion."""

    def committed(self, is_rollback):
        before, self._stored = self._stored, dict(self.sim.promises.deployments)
        for name, new in self._stored.items():
            if (old := before.get(name)) is new:
                continue
            if is_rollback:
                self._check_rollback(name, old, new)
            if old is None or old.version_number != new.version_number:
                is_next = new.version_number > max(self._settings[name], default=0)
                self.require(is_next, f"{name} has had a version {new.version_number} before")
                self._settings[name][new.version_number] = _settings(new)

    def _check_rollback(self, name, old, new):
        """It undoes the newest version and no other, whoever deploys beside it."""
        self.require(old, f"A rollback brought back {name}, which was deleted")
        previous = self._settings[name].get(old.version_number - 1)
        self.require(
            _settings(new) == previous,
            f"A rollback took {name} to {_settings(new)}, and the version before was {previous}",
        )
        for kept in ("paused", "shown_name", "project"):
            is_kept = getattr(old, kept) == getattr(new, kept)
            self.require(is_kept, f"A rollback changed the {kept} of {name}")


def _settings(deployment):
    return deployment.description, deployment.concurrency_limit, deployment.pool, deployment.queue
