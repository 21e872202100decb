"""Which stored deployment each declared one is, when its flow's name is not its function's.

A deployment stays under the name that it was first stored with, and so do its runs, slots,
schedules' periods and derived ids. A rename only changes `declared_name`, in one write.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from posixpath import normpath

from dispatcher.errors import InvalidInput
from dispatcher.manifest.declared import Manifest
from dispatcher.manifest.ownership.records import Stored, Subject, inferred_claims, recorded_claims
from dispatcher.manifest.ownership.repository import coexist
from dispatcher.model.config.deployments import Deployment, shown_names
from dispatcher.model.config.projects import NO_PROJECT, Claim, Match, Origin, match


class Renames:
    def __init__(self, manifest: Manifest, stored: Stored, take_over: bool) -> None:
        self._manifest, self._stored, self._take_over = manifest, stored, take_over
        self._declared = {one.name: one for one in manifest.deployments}
        self._shown = {**stored.renamed, **shown_names(stored.deployments.values())}
        self._keys = {shown: key for key, shown in self._shown.items()}
        self._by_source: dict[tuple[str, str], list[Deployment]] = defaultdict(list)
        for old in stored.deployments.values():
            self._by_source[_source(old)].append(old)
        self._matches: dict[Origin, Match] = {}
        self._key_of = {one.name: self._key(one) for one in manifest.deployments}
        self._refuse_shared_keys()

    def manifest(self) -> Manifest:
        """With each deployment under the name that it is stored with."""
        manifest, keys = self._manifest, self._key_of
        places = {("deployment", keys[name]): manifest.where("deployment", name) for name in keys}
        variables = {keys[name]: found for name, found in manifest.variable_places.items()}
        return replace(
            manifest,
            deployments=tuple(map(self._to_store, manifest.deployments)),
            places={**manifest.places, **places},
            variable_places=variables,
        )

    def warnings(self, remaining: dict[str, Deployment]) -> Iterator[str]:
        """`remaining` is all that the store will hold."""
        taken = set(self._key_of.values())
        for name, key in self._key_of.items():
            where, old = self._manifest.where("deployment", name), self._stored.deployments.get(key)
            shown = remaining[key].shown_name
            if self._declared[name].declared_name not in (None, shown):
                yield (
                    f"{where}: {name!r} is named {shown!r} while the store has format 1, as older "
                    "versions name it. Deploy again after `dispatcher store upgrade` to rename it."
                )
            elif old and old.shown_name != shown:
                alias = ", and answers to the old name too" if old.shown_name == key else ""
                yield f"{where}: {old.shown_name!r} is now {shown!r}. It keeps its runs{alias}."
            for other in () if old else self._with_same_source(self._declared[name]):
                if other.name in remaining and other.name not in taken:
                    yield (
                        f"{where}: {name!r} is new, and {other.shown_name!r}, which has the same "
                        "entrypoint, stays. If they are one flow, delete that one or use --prune."
                    )

    def _to_store(self, new: Deployment) -> Deployment:
        key = self._key_of[new.name]
        if not self._stored.keeps_names:
            return new.but(
                name=key,
                declared_name=None,
                parameter_schema=None,
                without_prefect=False,
                built=None,
            )
        old = self._stored.deployments.get(key)
        if old and new.parameter_schema is None and _source(old) == _source(new):
            new = new.but(parameter_schema=old.parameter_schema)
        if new.declared_name is None:
            if new.entrypoint and (old or key in self._stored.corrupt_deployments):
                # A name that could not be read changes none.
                new = new.but(declared_name=old.declared_name if old else self._shown.get(key))
            elif key != new.name:
                new = new.but(declared_name=new.name)
        return new.but(name=key)

    def _key(self, new: Deployment) -> str:
        if new.entrypoint and new.declared_name is None and not self._manifest.is_rollback:
            return self._key_for_a_guess(new)
        key = self._keys.get(new.name, new.name)
        old, earlier = self._stored.deployments.get(key), self._under_its_function(new)
        if old is None:
            return earlier or (key if self._stored.keeps_names else self._key_in_format_1(new))
        if _source(old) != _source(new) and (earlier or old.shown_name != new.name):
            how = "is the name" if old.shown_name == new.name else "was the name"
            raise InvalidInput(
                f"{self._manifest.where('deployment', new.name)}: {new.name!r} {how} of another "
                f"deployment, which runs {old.entrypoint or 'a command'}. Give this one another "
                "name or flow_name, or delete that one."
            )
        return key

    def _key_for_a_guess(self, new: Deployment) -> str:
        """Its name is its function's, for want of the flow's, so its entrypoint counts for more."""
        alike = [old for old in self._with_same_source(new) if old.shown_name not in self._declared]
        same = self._stored.deployments.get(key := self._keys.get(new.name, new.name))
        if not alike or (same and _source(same) == _source(new)):
            return key
        if len(alike) > 1:
            raise InvalidInput(
                f"{self._manifest.where('deployment', new.name)}: This could be "
                f"{alike[0].shown_name!r} or {alike[1].shown_name!r}. Say which with flow_name."
            )
        return alike[0].name

    def _key_in_format_1(self, new: Deployment) -> str:
        """An older version may deploy the same file, and must find the same deployment."""
        former = self._manifest.function_names.get(new.name)
        if not (former and former.is_read and self._contenders[former.name] == 1):
            return new.name
        is_taken = former.name in self._stored.deployments or former.name in self._declared
        return new.name if is_taken else former.name

    def _under_its_function(self, new: Deployment) -> str | None:
        """The name that it was stored with before its flow's name was known, if it was."""
        former = self._manifest.function_names.get(new.name)
        if former is None or former.name in self._shown:
            return None
        if (old := self._stored.deployments.get(former.name)) is None:
            return former.name if former.name in self._stored.corrupt_deployments else None
        rival = self._declared.get(former.name)
        if (rival and _source(rival) == _source(old)) or (old.declared_name and not former.is_read):
            return None
        owner = self._owner(old)
        if _source(old) == _source(new):
            is_ours = owner is Match.SAME or (owner is Match.UNKNOWN and not old.declared_name)
        else:  # Its file has moved, unless something else in the project could be it.
            alone = self._contenders[former.name] == 1 and not rival and not self._manifest.partial
            is_ours = alone and owner is Match.SAME and self._manifest.project is not None
        return former.name if is_ours else None

    def _with_same_source(self, new: Deployment) -> list[Deployment]:
        found = self._by_source.get(_source(new), []) if new.entrypoint else []
        return [old for old in found if self._owner(old) is not Match.DIFFERENT]

    def _owner(self, old: Deployment) -> Match:
        """Whether it is this project's."""
        if self._take_over:
            return Match.SAME
        claims = self._claims.get(("deployment", old.name))
        ours, theirs = self._manifest.origin, claims[0].origin if claims else NO_PROJECT
        if theirs not in self._matches:
            self._matches[theirs] = match(ours, theirs, coexist=coexist(ours, theirs), overlap=True)
        return self._matches[theirs]

    @cached_property
    def _claims(self) -> dict[Subject, tuple[Claim, ...]]:
        records = self._stored.subjects()
        return {**inferred_claims(records), **recorded_claims(records, self._stored.ownerships)}

    @cached_property
    def _contenders(self) -> Counter[str]:
        return Counter(former.name for former in self._manifest.function_names.values())

    def _refuse_shared_keys(self) -> None:
        first: dict[str, str] = {}
        for name, key in self._key_of.items():
            if (other := first.setdefault(key, name)) != name:
                raise InvalidInput(
                    f"{self._manifest.where('deployment', name)}: {name!r} and {other!r} would "
                    f"both be the deployment that was stored as {key!r}. Give one another name."
                )


def _source(deployment: Deployment) -> tuple[str, str]:
    """What stays when only a flow's name changes: the entrypoint, and NAME of FLOW/NAME."""
    source, _, function = (deployment.entrypoint or "").rpartition(":")
    path = source if source.endswith(".py") else source.replace(".", "/") + ".py"
    return f"{normpath(path)}:{function}", deployment.name.partition("/")[2]
