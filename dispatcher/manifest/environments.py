"""A file's `environments`: which store each one is, and its `{{ values.NAME }}`."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from dispatcher.errors import suggestion
from dispatcher.manifest.parsing import keys
from dispatcher.manifest.parsing.nodes import ABSENT, CHARACTERS_PER_VALUE, Budget, Node

_VALUE = re.compile(r"\{\{\s*values\.([\w.-]+)\s*\}\}")
_LIKE_A_VALUE = re.compile(r"\{\{\s*values[.\[]")
_NAME = re.compile(r"[\w-]+")


@dataclass(frozen=True, slots=True)
class Environment:
    name: str
    profile: str
    values: Node
    growth: Budget = field(default_factory=Budget)

    def fill_file(self, root: Node) -> Node:
        entries = root.mapping("The file")
        del entries["environments"]
        return self.fill(root.with_value(entries))

    def fill(self, node: Node) -> Node:
        """A copy as if each value had been typed in its place, so the other placeholders follow."""
        if isinstance(node.value, list):
            return replace(node, value=[self.fill(item) for item in node.value])
        if isinstance(node.value, dict):
            entries: dict[str, Node] = {}
            for written, entry in node.value.items():
                if (key := self._in_text(written, entry)) in entries:
                    entry.refuse(f"{key!r} is a duplicate key in {self.name!r}. Keep one of them.")
                entries[key] = self.fill(entry)
            return replace(node, value=entries)
        if not isinstance(node.value, str) or "{{" not in node.value:
            return node
        if whole := _VALUE.fullmatch(node.value):
            return replace(self._find(whole[1], node), where=node.where, anchored=node.anchored)
        return replace(node, value=self._in_text(node.value, node), spelling=None)

    def _in_text(self, text: str, at: Node) -> str:
        def value(match: re.Match[str]) -> str:
            found = self._find(match[1], at)
            if found.value is None or isinstance(found.value, dict | list):
                at.refuse(
                    f"{match[0]} is part of a text, but in {self.name!r} it is null, a list or a "
                    'mapping. Make it the whole value, or give it text, such as "".'
                )
            return found.text("A value")

        if _LIKE_A_VALUE.search(_VALUE.sub("_", text)):
            at.refuse("A placeholder here cannot be read. Write {{ values.NAME }}, with no filter.")
        return _VALUE.sub(value, text)

    def _find(self, path: str, at: Node) -> Node:
        found = self.values
        for part in path.split("."):
            entries = found.value if isinstance(found.value, dict) else {}
            if part not in entries:
                remedy = suggestion(part, entries) or " Add it to its values."
                at.refuse(f"The environment {self.name!r} has no value {path!r}.{remedy}")
            found = entries[part]
        self.growth.spend(at.where, _size(found))
        return found


def read_environment(root: Node, name: str, supplied: Mapping[str, Any]) -> Environment:
    """`supplied` is what `--set` gave. Its `values.NAME` replace the file's."""
    declared = root.mapping("The file").get("environments", ABSENT).mapping("'environments'")
    if name not in declared:
        known = f" It has: {', '.join(declared)}." if declared else " Add it under 'environments'."
        root.refuse(f"There is no environment {name!r}.{suggestion(name, declared) or known}")
    node = declared[name]
    entries = node.mapping("An environment")
    for key in entries.keys() - keys.ENVIRONMENT.keys():
        remedy = suggestion(key.lower(), keys.ENVIRONMENT) or " Move it under 'values'."
        entries[key].refuse(f"An environment has no key {key!r}.{remedy}")
    if not (profile := entries.get("profile", ABSENT).text("'profile'").strip()):
        node.refuse(
            f"The environment {name!r} names no profile, so its values could reach any store. "
            "Add `profile: NAME`, or `profile: local` for this machine's store."
        )
    values = entries.get("values", ABSENT).mapping("'values'")
    for key, value in values.items():
        if not _NAME.fullmatch(key):
            value.refuse(f"{key!r} cannot name a value. Use letters, digits, '_' and '-'.")
        if used := _first_use(value):
            used.refuse("A value cannot use another. Write it out, or use a YAML anchor.")
    chosen = node.with_value(values)
    for dotted, given in supplied.items():
        if dotted.startswith("values."):
            refusal = f"{dotted} was supplied, and {name!r} has no such value."
            chosen = _replaced(chosen, dotted.split(".")[1:], given, refusal)
    return Environment(name, profile, chosen)


def _replaced(node: Node, path: list[str], given: Any, refusal: str) -> Node:
    if not path:
        # In place of a boolean, the text "false" would be true to the job.
        if isinstance(given, str) and not isinstance(node.value, str):
            return _as_yaml(given)
        return Node.of(given, "The command line")
    entries = node.value if isinstance(node.value, dict) else {}
    if (key := path[0]) not in entries:
        node.refuse(refusal + (suggestion(key, entries) or " Name one that it has."))
    return node.with_value(entries | {key: _replaced(entries[key], path[1:], given, refusal)})


def _as_yaml(given: str) -> Node:
    from dispatcher.manifest.parsing.yaml_source import parse_yaml  # Listing loads no parser.

    node = parse_yaml(given.encode(errors="surrogatepass"), "--set")
    if not given.strip():  # As from a shell's variable that is not set.
        node.refuse("A value that is not text was supplied empty. Give one, or `null` for none.")
    if not isinstance(node.value, dict | list) and re.search(r"^[^'\"]*(^|\s)#", given):
        node.refuse("YAML would drop this value from its '#' on. Put the value in quotes.")
    return node


def require_no_values(root: Node, *others: Node) -> None:
    """For a deploy that names no environment. Without any, `values` may be the id of a step."""
    declared = root.mapping("The file").get("environments", ABSENT).value
    if isinstance(declared, dict) and (used := _first_use(root.with_value([root, *others]))):
        used.refuse(
            "{{ values.NAME }} needs an environment. Choose one with --env: "
            f"{', '.join(declared) or 'the file has none yet'}."
        )


def _first_use(node: Node) -> Node | None:
    if isinstance(node.value, str):
        return node if _VALUE.search(node.value) else None
    entries = node.mapping("") if isinstance(node.value, dict) else {}
    in_keys = (entry for key, entry in entries.items() if _VALUE.search(key))
    return next(in_keys, None) or next(filter(None, map(_first_use, node.children())), None)


def _size(node: Node) -> int:
    text = len(node.value) // CHARACTERS_PER_VALUE if isinstance(node.value, str) else 0
    return 1 + text + sum(map(_size, node.children()))
