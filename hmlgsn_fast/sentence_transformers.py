"""A model as a sentence-transformers module, for that library's evaluators, losses and tools."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self

import torch

from hmlgsn_fast._support.optional import import_optional
from hmlgsn_fast.model.encoder import padded_word_vectors
from hmlgsn_fast.model.parts import save_model
from hmlgsn_fast.similarity import SentenceSimilarity, parts_of

if TYPE_CHECKING:
    from sentence_transformers.base.modules import InputModule
else:
    InputModule = import_optional(
        "sentence_transformers.base.modules", extra="teacher", purpose="this module"
    ).InputModule

__all__ = ["HMLGSNModule", "to_sentence_transformer"]


def to_sentence_transformer(model: SentenceSimilarity, **options: Any) -> Any:
    """A `SentenceTransformer` of one `HMLGSNModule`, that compares vectors in the model's metric.

    `options`, such as `device`, go to its constructor.
    """
    from sentence_transformers import SentenceTransformer

    module = HMLGSNModule(model)
    metric: Any = module.network.config.metric
    return SentenceTransformer(modules=[module], similarity_fn_name=metric, **options)


class HMLGSNModule(InputModule):
    """Texts in, `sentence_embedding` out. It holds a trainable copy of the model's network."""

    def __init__(self, model: SentenceSimilarity) -> None:
        super().__init__()
        self._parts = parts_of(model).copy()
        self._calibrated_for = self._parts.fingerprint()
        self.network = self._parts.network.requires_grad_()
        self.eval()

    def preprocess(
        self, inputs: Sequence[Any], prompt: str | None = None, **kwargs: Any
    ) -> dict[str, Any]:
        texts = [prompt + text for text in inputs] if prompt else inputs
        words, lengths = padded_word_vectors(self._parts.lexicon, texts)
        # The trainer finds a column's features by a few fixed names, and this is one of them.
        return {"input_features": torch.from_numpy(words), "lengths": torch.from_numpy(lengths)}

    def forward(self, features: dict[str, Any], **kwargs: Any) -> dict[str, Any]:
        words = features["input_features"]
        words = words.to(next(self.parameters(), words).dtype)
        features["sentence_embedding"] = self.network.encode(words, features["lengths"])
        return features

    def get_embedding_dimension(self) -> int:
        return self.network.output_size

    def save(self, output_path: str, *args: Any, **kwargs: Any) -> None:
        """Write a model folder. After training, the stale calibration and router are left out."""
        is_trained = self._parts.fingerprint() != self._calibrated_for
        stale = replace(self._parts, calibration=None, router=None)
        save_model(stale if is_trained else self._parts, output_path)

    @classmethod
    def load(cls, model_name_or_path: str, subfolder: str = "", *args: Any, **kwargs: Any) -> Self:
        names = ("token", "cache_folder", "revision", "local_files_only")
        hub_options = {name: kwargs[name] for name in names if name in kwargs}
        model_name_or_path = os.path.expanduser(model_name_or_path)
        folder = cls.load_dir_path(model_name_or_path, subfolder, **hub_options)
        return cls(SentenceSimilarity.load(folder or os.path.join(model_name_or_path, subfolder)))
