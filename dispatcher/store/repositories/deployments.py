"""Deployments, and which projects own what."""

from collections.abc import Iterable

from dispatcher.model.base import derived_id
from dispatcher.model.config.deployments import Deployment, LatestSubmission
from dispatcher.model.config.flows import FlowName
from dispatcher.model.config.imports import Imported
from dispatcher.model.config.projects import Ownership
from dispatcher.model.runs import Run
from dispatcher.store.config_snapshot import ConfigSnapshot
from dispatcher.store.protocol import Check, Key, Range, Write
from dispatcher.store.record_store import Repository, readable
from dispatcher.store.schema import encoding, layout


class DeploymentRepository(Repository):
    def find(self, name: str) -> Deployment | None:
        """Raises Corrupt for a deployment that `all` leaves out."""
        return self._records.get(Deployment, layout.deployment_key(name))

    def all(self) -> list[Deployment]:
        return self._records.read(Deployment, Range(layout.DEPLOYMENTS))

    def names(self) -> list[str]:
        """Sorted. The names are read again only when the configuration has changed."""
        return self._names(self._records.config.read())

    def name_of(self, id: str) -> str | None:
        """The name of the deployment with this id, at the cost of `names`."""
        config = self._records.config.read()
        if config.names_by_id is None:
            names, shown = self._names(config), config.shown_name
            config.names_by_id = {
                derived_id(n): name for name in names for n in {name, shown(name)}
            }
        return config.names_by_id.get(id)

    def _names(self, config: ConfigSnapshot) -> list[str]:
        if config.deployment_names is None:
            items = self._records.items(Range(layout.DEPLOYMENTS))
            config.deployment_names = [item.key.sort for item in items]
        return config.deployment_names

    def flow(self, id: str) -> FlowName | None:
        return self._records.get_readable(FlowName, Key("flow", id))

    def imported(self, kind: str, name: str) -> Imported:
        """A new record, if none is stored."""
        new = Imported(kind=kind, name=name)
        return self._records.get(Imported, Key("imported", new.id)) or new

    def all_imported(self) -> list[Imported]:
        return self._records.read(Imported, Range("imported"))

    def ownerships(self) -> tuple[list[Ownership], list[tuple[str, str]]]:
        """The records that can be read, and the kind and name of each that cannot."""
        sound, unreadable = [], []
        for item in self._records.items(Range(layout.OWNERSHIPS)):
            try:
                sound.append(encoding.decode(Ownership, item))
            except encoding.Corrupt:
                kind, _, name = item.key.sort.partition(layout.SEP)
                unreadable.append((kind, name))
        return sound, unreadable

    def latest_submissions(self, names: Iterable[str]) -> tuple[list[Run], list[Write]]:
        """The deployments' newest runs, perhaps not yet indexed, and checks that none follows.

        DynamoDB may show a submission before its run is made or retried, so runs are checked too.
        """
        keys = [key for name in names for key in layout.submission_keys(name)]
        submissions = self._records.store.get(keys)
        ids = {latest.run_id for latest in readable(LatestSubmission, submissions.values())}
        run_keys = [layout.run_key(id) for id in sorted(ids)]
        runs = self._records.store.get(run_keys)
        found = submissions | runs
        checks: list[Write] = [Check.as_read(key, found.get(key)) for key in (*keys, *run_keys)]
        return list(readable(Run, runs.values())), checks
