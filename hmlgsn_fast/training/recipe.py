"""Recipes: every setting of a training run, read from TOML. docs/training.md lists them."""

import dataclasses
import os
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from hmlgsn_fast._support.files import StrPath, as_path
from hmlgsn_fast.config import NetworkConfig

FOLDER = Path(__file__).parent / "recipes"
CHOICES = {"training.optimizer": ("adamw", "adadelta"), "training.schedule": ("constant", "linear")}
POSITIVE = {
    *("training.batch_size", "training.epochs", "training.learning_rate"),
    "teacher.neighbour_pool",
}
# These multiply the data, or the square of a batch. Other numbers need only fit in 32 bits.
LARGEST = {
    "training.synonyms": 1000,
    "teacher.splices": 1000,
    "teacher.neighbours": 10_000,
    "teacher.neighbour_pool": 10_000,
}


@dataclass(frozen=True)
class Vectors:
    stem: bool = False
    mean_norm: float = 0.0  # 0 leaves the table as it is
    tune: bool = False
    learning_rate: float = 1e-3


@dataclass(frozen=True)
class Initial:
    weight_std: float = 0.0  # 0 keeps the network's own initial weights
    gate_bias: float = 1.0


@dataclass(frozen=True)
class Training:
    optimizer: str = "adamw"
    learning_rate: float = 1e-3
    convolution_rate: float = 1.0  # as a share of the learning rate
    schedule: str = "constant"
    weight_decay: float = 0.0
    batch_size: int = 32
    epochs: int = 10
    patience: int = 0  # 0 never stops early
    clip: float = 0.0  # 0 does not clip
    ema_decay: float = 0.0  # 0 keeps no moving average
    pretrain_epochs: int = 0
    freeze_recurrent: bool = False
    synonyms: int = 0
    rescale: bool = False
    calibrate: bool = True


@dataclass(frozen=True)
class Teacher:
    weight: float = 0.0  # 0 uses no teacher
    epochs: int = 0
    learning_rate: float = 0.0  # 0 suits it to the teacher's size
    neighbours: int = 96
    neighbour_pool: int = 30
    splices: int = 2


SECTIONS: dict[str, Any] = {
    "network": NetworkConfig,
    "vectors": Vectors,
    "initial": Initial,
    "training": Training,
    "teacher": Teacher,
}


@dataclass(frozen=True)
class Recipe:
    name: str
    # Arguments of HMLGSN. A recipe with none goes on from a saved model.
    network: dict[str, Any] | None = None
    vectors: Vectors = field(default_factory=Vectors)
    initial: Initial = field(default_factory=Initial)
    training: Training = field(default_factory=Training)
    teacher: Teacher = field(default_factory=Teacher)


def recipe_names() -> list[str]:
    return sorted(path.stem for path in FOLDER.glob("*.toml"))


def locate_recipe(source: StrPath) -> Path:
    if source in recipe_names():
        return FOLDER / f"{source}.toml"
    if not as_path(source).is_file():
        raise ValueError(
            f"there is no recipe {os.fspath(source)!r}; "
            f"give a TOML file or one of {', '.join(recipe_names())}"
        )
    return as_path(source)


def load_recipe(source: StrPath, settings: Mapping[str, Any] | None = None) -> Recipe:
    """A named recipe or a TOML file, changed by settings such as {"training.epochs": 3}."""
    path = locate_recipe(source)
    try:
        tables = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        for key, value in (settings or {}).items():
            section, _, name = key.partition(".")
            if section == "network" and section not in tables:
                raise ValueError(f"it goes on from a saved model, so {key} cannot be set")
            if isinstance(table := tables.setdefault(section, {}), dict):
                table[name] = value
        checked = {section: _checked(section, table) for section, table in tables.items()}
        network = checked.pop("network", None)
        NetworkConfig(1, **(network or {}))
        recipe = Recipe(path.stem, network, **{s: SECTIONS[s](**v) for s, v in checked.items()})
        if (decay := recipe.training.ema_decay) >= 1:
            raise ValueError(f"training.ema_decay is {decay}, but must be below 1")
        if recipe.training.rescale and not recipe.training.calibrate:
            raise ValueError("training.rescale needs training.calibrate, to restore the scale")
    except (ValueError, TypeError, OverflowError) as error:
        raise ValueError(f"recipe {os.fspath(source)}: {error}") from error
    return recipe


def _checked(section: str, table: object) -> dict[str, Any]:
    if section not in SECTIONS or not isinstance(table, dict):
        raise ValueError(f"{section} is not one of the tables {', '.join(SECTIONS)}")
    fields = dataclasses.fields(SECTIONS[section])
    defaults = {f.name: f.default for f in fields if f.default is not dataclasses.MISSING}
    if unknown := sorted(table.keys() - defaults.keys()):
        raise ValueError(f"[{section}] has no setting {unknown[0]!r}, only {', '.join(defaults)}")
    return {name: _value(f"{section}.{name}", table[name], defaults[name]) for name in table}


def _value(key: str, value: Any, default: object) -> object:
    kind = type(default)
    if (kind, type(value)) in ((float, int), (tuple, list)):
        value = kind(value)  # type: ignore[call-arg]
    if type(value) is not kind:
        example = list(default) if isinstance(default, tuple) else default
        raise ValueError(f"{key} is {value!r}, but must be of the same kind as {example!r}")
    if key in CHOICES and value not in CHOICES[key]:
        raise ValueError(f"{key} is {value!r}, but must be {' or '.join(CHOICES[key])}")
    if isinstance(value, int | float):
        largest = LARGEST.get(key, 2**31 - 1 if kind is int else 1e30)
        if not abs(value) <= largest:
            raise ValueError(f"{key} is {value}, but must be finite and at most {largest:,}")
        if value < 0 and key != "initial.gate_bias":
            raise ValueError(f"{key} is {value}, but must be finite and not negative")
        if value == 0 and key in POSITIVE:
            raise ValueError(f"{key} is 0, but must be positive")
    return value
