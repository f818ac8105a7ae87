"""Text in, scores out."""

from __future__ import annotations

import operator
import os
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import torch
from numpy.typing import NDArray

from hmlgsn_fast._support.arrays import Files
from hmlgsn_fast._support.chunks import chunked
from hmlgsn_fast._support.files import StrPath
from hmlgsn_fast.inference.encoder import Encoder, padded_word_vectors
from hmlgsn_fast.inference.model import ModelParts, load_model, save_model
from hmlgsn_fast.inference.search import Hit, nearest, with_array_rows
from hmlgsn_fast.storage.folder import StoredModel
from hmlgsn_fast.storage.manifest import check_version
from hmlgsn_fast.storage.vectors import Block, with_saved_vectors
from hmlgsn_fast.text.normalize import check_ordered, checked_texts

if TYPE_CHECKING:
    from hmlgsn_fast.nn import HMLGSN
    from hmlgsn_fast.text.vectors import WordVectors

Texts = str | Iterable[str]


class SentenceSimilarity:
    """A sentence encoder with its tokeniser and word vectors. Get one from `load`.

    Wherever texts are expected, a single string counts as a list of one. A model can be pickled,
    and called from several threads at once.
    """

    def __init__(self, parts: ModelParts, device: str | torch.device = "cpu") -> None:
        if not isinstance(parts, ModelParts):
            raise TypeError("get a model from SentenceSimilarity.load() or .load(folder)")
        # All state is in this one attribute, so `fit` swaps it under running calls in one step.
        self._encoder = Encoder.on(device, parts)

    @classmethod
    def load(cls, source: StrPath | None = None, *, device: str | torch.device = "cpu") -> Self:
        """The bundled model, or the one in a folder or at a Hub name (`owner/name[@revision]`).

        `device` is "cpu", "cuda", "cuda:N", or "auto" for a GPU where there is one.
        """
        return cls(load_model(source), device)

    def save(self, folder: StrPath) -> None:
        """Write the model, or replace the one in `folder`, as one step. Other files are kept."""
        save_model(self._encoder.parts, folder)

    @property
    def network(self) -> HMLGSN:
        """The torch module that turns word vectors into sentence vectors, in eval mode."""
        return self._encoder.parts.network

    @property
    def score_range(self) -> tuple[float, float]:
        """The scale of the labels that the model was trained on. Its scores are in 0..1."""
        return self._encoder.parts.score_range

    def encode(self, texts: Texts) -> NDArray[np.float32]:
        """A row per text, in input order."""
        return self._encoder.encode(_listed(texts, "texts"))

    def score(self, left: Texts, right: Texts) -> NDArray[np.float64]:
        """A score in 0..1 for each pair. A single string is paired with all of the other side."""
        first, second = _listed(left, "left"), _listed(right, "right")
        if len(first) != len(second) and not (isinstance(left, str) or isinstance(right, str)):
            raise ValueError(
                f"left has {len(first)} texts and right has {len(second)}; "
                "give as many of each, or one side as a single string"
            )
        encoder = self._encoder
        return encoder.scores(encoder.distances(first, second))

    def search(
        self,
        queries: Texts,
        corpus: Iterable[str],
        k: int = 10,
        *,
        vectors: StrPath | NDArray[np.floating] | None = None,
    ) -> list[list[Hit]]:
        """For each query, the `k` nearest texts of the corpus, best first, as `Hit`s.

        The search is exact, and reads `corpus` once without holding it. `vectors` saves encoding
        it again: a file written by `hmlgsn encode`, or the array that `encode` returned.
        """
        if operator.index(k) < 1:
            raise ValueError(f"k is {k}, but must be 1 or more")
        encoder = self._encoder
        chunks = chunked(_streamed(corpus), len)
        width = encoder.parts.network.output_size
        blocks: Iterable[Block]
        if vectors is None:
            blocks = ((texts, encoder.encode(texts)) for texts in chunks)
        elif isinstance(vectors, str | os.PathLike):
            model = encoder.parts.fingerprint()
            blocks = with_saved_vectors(vectors, chunks, width=width, model=model)
        else:
            blocks = with_array_rows(np.asarray(vectors), chunks, width=width)
        return nearest(encoder, _listed(queries, "queries"), blocks, k)

    def word_vectors(self, texts: Texts) -> tuple[NDArray[np.float32], NDArray[np.int64]]:
        """The input of `network` and of its ONNX export: words [B, T, D], padded, and lengths."""
        return padded_word_vectors(self._encoder.parts.lexicon, _listed(texts, "texts"))

    def fit(
        self,
        pairs: Any,
        dev: Any = None,
        *,
        recipe: StrPath | None = None,
        settings: Mapping[str, Any] | None = None,
        vectors: StrPath | WordVectors | None = None,
        teacher: str | None = None,
        seed: int = 0,
        out: StrPath | None = None,
        resume: bool = False,
        progress: bool = False,
    ) -> Self:
        """Fine-tune this model on `pairs`, in place, keeping the epoch that is best on `dev`.

        `pairs` and `dev` are anything that `load_pairs` takes or returns; without `dev`, a share is
        held out. Given `vectors`, or a `recipe` that describes a network, a new model is trained
        and takes this one's place. The other options are those of `hmlgsn train`. If training
        fails, the model is unchanged.
        """
        from hmlgsn_fast.data import load_pairs
        from hmlgsn_fast.text.vectors import load_vectors
        from hmlgsn_fast.training import train
        from hmlgsn_fast.training.recipe import load_recipe

        encoder = self._encoder
        has_network = recipe is not None and load_recipe(recipe, settings).network is not None
        parts = train(
            load_pairs(pairs),
            None if dev is None else load_pairs(dev),
            recipe=recipe,
            settings=settings,
            start=None if has_network or vectors is not None else encoder.parts,
            vectors=load_vectors(vectors) if isinstance(vectors, str | os.PathLike) else vectors,
            teacher=teacher,
            seed=seed,
            out=out,
            resume=resume,
            device=encoder.device,
            progress=progress,
        )
        self._encoder = Encoder.on(encoder.device, parts)
        return self

    def evaluate(self, pairs: Any) -> dict[str, Any]:
        """`pairs`, `pearson`, `spearman`, `mse` and the rest of `hmlgsn evaluate --json`.

        `pairs` is anything that `load_pairs` takes or returns.
        """
        from hmlgsn_fast.data import load_pairs
        from hmlgsn_fast.training import evaluate

        return evaluate(self._encoder.parts, load_pairs(pairs))

    def __reduce__(self) -> tuple[Any, ...]:
        parts, device = self._encoder.parts, str(self._encoder.device)
        if parts.is_stored_exactly():
            return _unpickle, (type(self), *parts.to_stored(), device)
        return type(self), (parts, device)  # an altered network travels as torch pickles it

    def __repr__(self) -> str:
        encoder = self._encoder
        return f"{type(self).__name__}({encoder.parts.network.config}, device='{encoder.device}')"


def parts_of(model: SentenceSimilarity) -> ModelParts:
    """For this package's own use."""
    return model._encoder.parts


def _unpickle(
    cls: type[SentenceSimilarity], manifest: dict[str, Any], files: Files, device: str
) -> SentenceSimilarity:
    """Pickles name this function, so it stays here."""
    check_version(manifest, "the pickled model")
    return cls(ModelParts.from_stored(StoredModel(manifest, files)), device)


def _listed(texts: Texts, name: str) -> list[str]:
    if isinstance(texts, str):
        return [texts]
    return checked_texts(texts, name)


def _streamed(corpus: Iterable[str]) -> Iterator[str]:
    check_ordered(corpus, "corpus")
    for position, text in enumerate(corpus):
        if not isinstance(text, str):
            raise TypeError(f"corpus[{position}] is of type {type(text).__name__}; expected a str")
        yield text
