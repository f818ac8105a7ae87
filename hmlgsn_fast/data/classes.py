"""Texts with the class of each."""

import re
import reprlib
import unicodedata
import warnings
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field
from typing import Any, Self

from hmlgsn_fast.data.scores import is_blank

# pandas writes 1 as 1.0 in a column with a gap. Other zeros stay: 1.10 and 007 may be codes.
_WHOLE_NUMBER = re.compile(r"([-+]?\d+)\.0+")


@dataclass(frozen=True)
class Classes:
    texts: list[str]
    labels: list[Hashable]
    name: str
    # How a file first wrote each label, where `labels` holds the result of `class_of_cell`.
    spellings: dict[Any, Hashable] = field(default_factory=dict)

    @classmethod
    def of(cls, texts: list[str], labels: Iterable[Any], name: str) -> Self:
        """Leaves out blank texts and texts with no label, with a warning that counts them."""
        # Arrays, tensors and frames' columns give plain values, which hash by value.
        labels = labels.tolist() if hasattr(labels, "tolist") else list(labels)
        if len(labels) != len(texts):
            raise ValueError(f"{name}: there are {len(texts):,} texts, but {len(labels):,} labels")
        kept_texts, kept_labels = [], []
        for text, label in zip(texts, labels, strict=True):
            if not isinstance(label, Hashable):
                raise ValueError(
                    f"{name}: the label of {reprlib.repr(text)} is {reprlib.repr(label)}; "
                    "expected one class, such as a name or a number"
                )
            if not (is_blank(text) or is_blank(label) or type(label).__name__ == "NAType"):
                kept_texts.append(text)
                kept_labels.append(label)
        if skipped := len(texts) - len(kept_texts):
            warnings.warn(
                f"{name}: skipped {skipped:,} of {len(texts):,} rows, which lack a text or a label",
                stacklevel=3,
            )
        return cls(kept_texts, kept_labels, name)


def class_of_cell(cell: object) -> object:
    """One spelling for a label in a file: "Billing. " is "billing", and 7 and 7.0 are "7"."""
    if isinstance(cell, list | dict) or is_blank(cell):
        return cell
    spelling = " ".join(unicodedata.normalize("NFKC", str(cell)).casefold().split())
    spelling = spelling.rstrip(".") or spelling
    return whole[1] if (whole := _WHOLE_NUMBER.fullmatch(spelling)) else spelling
