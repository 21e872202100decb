"""Deleting deployments, queues and pools without stranding a run."""

from collections.abc import Callable, Collection, Sequence

from dispatcher.client.queries.lookup import load_deployments
from dispatcher.client.resources.runs import Runs
from dispatcher.client.writes.config_changes import change_config, reroute_waiting
from dispatcher.engine import Runtime
from dispatcher.errors import InUse
from dispatcher.manifest.plan import Edit
from dispatcher.model.config.deployments import Deployment
from dispatcher.model.runs import ACTIVE, State
from dispatcher.store import ConfigSnapshot, RunFilter, Write


def remove(
    rt: Runtime,
    what: str,
    edits: Callable[[ConfigSnapshot], Sequence[Edit]],
    runs: RunFilter,
    force: bool,
) -> None:
    """Apply the edits, cancel the runs, and delete the deployments of the filter's pool or queue.

    Without `force`, raises InUse if there are any such runs or deployments.
    """
    unfinished = RunFilter((State.SCHEDULED, *ACTIVE), runs.deployments, runs.pool, runs.queue)
    deployments: list[Deployment] = []

    def decide(config: ConfigSnapshot) -> list[Edit]:
        own = edits(config)
        stored = rt.db.deployments.all() if runs.pool else []
        deployments[:] = [d for d in stored if runs.covers(d.pool, d.queue, d.name)]
        return [*(Edit(deployment, None) for deployment in deployments), *own]

    def refuse_if_in_use() -> list[Write]:
        newest, checks = rt.db.deployments.latest_submissions(runs.deployments or ())
        latest = sum(not run.is_final for run in newest)
        count = sum(1 for _ in rt.db.search.newest_ids(unfinished)) or latest
        if count or deployments:
            names = ", ".join(deployment.shown_name for deployment in deployments[:10])
            losses = [f"cancels {count} unfinished run(s)"] * bool(count)
            losses += [f"deletes {len(deployments)} deployment(s): {names}"] * bool(deployments)
            raise InUse(f"Deleting {what} also {' and '.join(losses)}.")
        return checks

    # The configuration changes first, so that no run can be claimed after they are listed.
    change_config(rt, decide, tuple if force else refuse_if_in_use)
    active = (a.run_id for a in rt.db.runs.active() if runs.covers(a.pool, a.queue, a.deployment))
    Runs(rt).cancel_many(active)
    reroute_waiting(rt.db)


def remove_deployments(rt: Runtime, names: Collection[str]) -> None:
    """Forced, and in one change: each change searches every pool, so a loop would be quadratic."""

    def edits(config: ConfigSnapshot) -> list[Edit]:
        return [Edit(old, None) for old in load_deployments(config, names)]

    stored = set(map(rt.db.config.read().stored_name, names))
    remove(rt, "these deployments", edits, RunFilter(deployments=stored), force=True)
