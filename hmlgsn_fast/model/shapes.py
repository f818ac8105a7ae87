"""Comparing two sets of named weights."""

from collections.abc import Mapping
from typing import Any


def shapes_of(arrays: Mapping[str, Any]) -> dict[str, Any]:
    return {name: list(array.shape) for name, array in arrays.items()}


def first_difference(one: Mapping[str, Any], other: Mapping[str, Any]) -> str | None:
    return min((name for name in {*one, *other} if one.get(name) != other.get(name)), default=None)
