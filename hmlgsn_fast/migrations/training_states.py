"""Older training states. A run ends by the rules, and with the defaults, that it began under.

Format 1 had other names for some things, lower-cased all text, and took any label as graded.
Formats 1 and 2 spelt the scripts that the default table lacks in its bytes and letters.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import reduce
from operator import getitem
from typing import Any, Self, TypeVar

Value = TypeVar("Value")

# In the identity of a run that began in an old format. It stays if the run is stopped again.
_BEGAN_IN = "began in format"
_DEFAULTS = "defaults"  # those of its settings that were defaults, and no longer are
_NAMES = {"average": "ema", "line": "affine", "best_merit": "best_metric"}
_RECIPE_KEYS = {"training": {"average": "ema_decay"}, "teacher": {"among": "neighbour_pool"}}

# What recipes gave before 0.3.0: any recipe, and `distilled`.
_OLD_DEFAULTS = {"teacher.learning_rate": 1e-4}
_OLD_DISTILLED = {
    "teacher.learning_rate": 1.2e-4,
    "teacher.splices": 2,
    "training.learning_rate": 3e-3,
    "training.weight_decay": 0.1,
    "vectors.tune": False,
}


def is_format_1(fields: Mapping[str, Any]) -> bool:
    return fields.keys() == {"identity", "facts"}


def upgraded(
    fields: dict[str, Any], tensors: dict[str, Value]
) -> tuple[dict[str, Any], dict[str, Value]]:
    """A state's metadata and tensors, under the current format's names."""
    fields, tensors = _in_current_format(fields, tensors)
    identity = fields["identity"]
    if "unlabelled texts" not in identity and (defaults := _old_defaults(identity["recipe"])):
        fields = {**fields, "identity": {**identity, _DEFAULTS: defaults}}
    return fields, tensors


def _in_current_format(
    fields: dict[str, Any], tensors: dict[str, Value]
) -> tuple[dict[str, Any], dict[str, Value]]:
    if is_format_1(fields):
        recipe = _with_current_keys(fields["identity"]["recipe"])
        identity = {**fields["identity"], "recipe": recipe, _BEGAN_IN: 1}
        fields = {"format_version": 1, "identity": identity, "progress": _renamed(fields["facts"])}
        return fields, _renamed(tensors)
    if fields["format_version"] == 2:
        began_in = 1 if fields["identity"].get("graded") else 2
        return {**fields, "identity": {**fields["identity"], _BEGAN_IN: began_in}}, tensors
    return fields, tensors


@dataclass(frozen=True)
class OldRun:
    """What a resumed run does as its own release did. For any other run it changes nothing."""

    began_in: int | None
    settings: Mapping[str, Any] = field(default_factory=dict)

    @classmethod
    def of(cls, identity: Mapping[str, Any]) -> Self:
        return cls(identity.get(_BEGAN_IN), identity.get(_DEFAULTS, {}))

    @property
    def identity(self) -> dict[str, Any]:
        entries = {_BEGAN_IN: self.began_in, _DEFAULTS: self.settings}
        return {key: value for key, value in entries.items() if value}

    @property
    def ranks_matches(self) -> bool:
        return self.began_in != 1

    def adapted_splits(self, splits: Any) -> Any:
        if self.began_in != 1:
            return splits
        return replace(splits, measure="pearson", suits_calibration=True)

    def adapted_lexicon(self, lexicon: Any) -> Any:
        if self.began_in is None:
            return lexicon
        description, files = lexicon.to_stored()
        description["hashed_scripts"] = False
        if self.began_in == 1:
            description["cased"] = False
        return lexicon.from_stored(description, files)


def _old_defaults(recipe: Mapping[str, Any]) -> dict[str, Any]:
    olds = [
        *_OLD_DEFAULTS.items(),
        *(_OLD_DISTILLED.items() if recipe["teacher"]["weight"] else ()),
    ]
    return {key: old for key, old in olds if reduce(getitem, key.split("."), recipe) == old}


def _renamed(entries: dict[str, Value]) -> dict[str, Value]:
    return {
        "/".join(_NAMES.get(part, part) for part in key.split("/")): value
        for key, value in entries.items()
    }


def _with_current_keys(recipe: dict[str, Any]) -> dict[str, Any]:
    return recipe | {
        table: {names.get(key, key): value for key, value in recipe[table].items()}
        for table, names in _RECIPE_KEYS.items()
    }
