"""What a file, flags or a mapping declare, once read and checked."""

from collections.abc import Iterable, Mapping, Sized
from dataclasses import dataclass, field
from typing import NamedTuple

from dispatcher.errors import suggestion
from dispatcher.manifest.ownership.records import Ownable, Subject, pool_subjects
from dispatcher.model.config.deployments import Deployment, TagLimit
from dispatcher.model.config.history import Checkout
from dispatcher.model.config.pools import Pool
from dispatcher.model.config.projects import NO_PROJECT, Origin
from dispatcher.model.events.notifications import Notification

MAX_PROBLEMS = 20
"""How many mistakes one refusal lists."""
FROM_A_STEP = "comes from a step, and a dry run runs none."
"""How a warning ends that tells of no fault."""


def suggestion_for_first(earlier: Sized, typed: str, known: Iterable[str]) -> str:
    """Each suggestion compares every known name, so only the first few warnings get one."""
    return suggestion(typed, known) if len(earlier) < MAX_PROBLEMS else ""


class FunctionName(NamedTuple):
    """What a deployment is called while its flow's name is not known."""

    name: str
    is_read: bool
    """The flow's name comes from its source, and not from `flow_name`."""


@dataclass(frozen=True, slots=True)
class Manifest:
    """Each record's `model_fields_set` holds only what was stated."""

    pools: tuple[Pool, ...] = ()
    tag_limits: dict[str, int | None] = field(default_factory=dict)
    """None clears a tag's limit."""
    deployments: tuple[Deployment, ...] = ()
    notifications: tuple[Notification, ...] = ()
    origin: Origin = NO_PROJECT
    ad_hoc: bool = False
    """Flags made or named the deployments, so no project owns them and none prunes them."""
    flags_only: bool = False
    """Its deployments are not in the file at all, so the file only adds missing records."""
    warnings: list[str] = field(default_factory=list)
    partial: bool = False
    """Only some of the file's deployments were selected, so the others must not be pruned."""
    places: Mapping[tuple[str, str], str] = field(default_factory=dict)
    variable_places: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    """`file:line` of each job variable, by deployment."""
    function_names: Mapping[str, FunctionName] = field(default_factory=dict)
    """For each deployment whose flow is not named after its function."""
    is_rollback: bool = False
    """It puts back what the store once held, so it changes no owner, and no name is a guess."""
    environment: str | None = None
    variables: Mapping[str, str] = field(default_factory=dict, repr=False)
    """The environment variables that it read, and what scripts printed. Any may be a secret."""
    checkout: Checkout | None = None

    @property
    def project(self) -> str | None:
        """The project of its deployments: the file's `name`, or else its folder's."""
        return None if self.ad_hoc else self.origin.project

    def subjects(self) -> dict[Subject, Ownable | None]:
        """All that it declares. None is a tag's limit that is cleared."""
        found: dict[Subject, Ownable | None] = {}
        for pool in self.pools:
            found |= pool_subjects(pool, pool.queues)
        for tag, limit in self.tag_limits.items():
            found["limit", tag] = None if limit is None else TagLimit(tag=tag, limit=limit)
        found |= {("deployment", one.name): one for one in self.deployments}
        found |= {("notification", one.name): one for one in self.notifications}
        return found

    def where(self, kind: str, name: str) -> str:
        """`file:line` of a "pool", "deployment" or "notification", or else its kind and name."""
        return self.places.get((kind, name)) or f"{kind} {name!r}"
