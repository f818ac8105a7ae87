"""The public interface as JSON: `python -m tests.compatibility.interface` prints today's."""

import argparse
import dataclasses
import inspect
import json
from importlib import import_module

import torch

import hmlgsn_fast as hf
from hmlgsn_fast import cli
from hmlgsn_fast import sentence_transformers as wrapper
from hmlgsn_fast.training.recipe import SECTIONS
from tests.models import EXAMPLES


def parameters(function):
    return [
        [name, each.kind.name, None if each.default is each.empty else repr(each.default)]
        for name, each in inspect.signature(function).parameters.items()
    ]


def members(cls):
    """Those that this package defines. An attribute has no parameters."""
    own = [base for base in cls.__mro__ if base.__module__.startswith("hmlgsn_fast")]
    names = {name for base in own for name in vars(base) if not name.startswith("_")}
    found = {name: getattr(cls, name) for name in sorted(names)}
    return {name: parameters(value) if callable(value) else None for name, value in found.items()}


def names():
    public = {name: getattr(module, name) for module in (hf, wrapper) for name in module.__all__}
    pairs = hf.load_pairs(EXAMPLES / "pairs.csv")
    returned = [
        pairs,
        pairs[0],
        hf.load_vectors(EXAMPLES / "vectors.vec"),
        index := hf.SentenceSimilarity.load().index(["b"]),
        index.search("a")[0][0],
    ]
    found = {name: parameters(value) for name, value in public.items()}
    classes = {name: value for name, value in public.items() if inspect.isclass(value)}
    for name, cls in (classes | {type(value).__name__: type(value) for value in returned}).items():
        found |= {f"{name}.{member}": value for member, value in members(cls).items()}
    return found


def flags():
    found = {}
    for command in cli.COMMANDS:
        parser = argparse.ArgumentParser(add_help=False)
        import_module(f"hmlgsn_fast.cli.{command}").add_arguments(parser)
        for action in parser._actions:
            for flag in action.option_strings or [action.dest]:
                found[f"{command} {flag}"] = {
                    "nargs": action.nargs,
                    "default": action.default,
                    "required": action.required,
                    "choices": list(action.choices or ()),
                }
    return found


def recipe_keys():
    return {
        f"{section}.{field.name}": field.default
        for section, cls in SECTIONS.items()
        for field in dataclasses.fields(cls)
        if field.default is not dataclasses.MISSING
    }


def operators():
    """A program saved by `torch.export` names these."""
    hf.HMLGSN(1)
    return sorted(str(s) for s in torch._C._jit_get_all_schemas() if s.name.startswith("hmlgsn::"))


if __name__ == "__main__":
    parts = {part.__name__: part() for part in (names, flags, recipe_keys)}
    parts["operators"] = dict.fromkeys(operators())
    blocks = (
        f'"{part}": {{\n'
        + ",\n".join(f" {json.dumps(key)}: {json.dumps(value)}" for key, value in entries.items())
        + "\n}"
        for part, entries in parts.items()
    )
    print("{\n" + ",\n".join(blocks) + "\n}")
