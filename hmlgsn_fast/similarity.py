"""Text in, scores out."""

from __future__ import annotations

import os
import reprlib
import warnings
from collections.abc import Hashable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hmlgsn_fast._support.arrays import Files
from hmlgsn_fast._support.files import StrPath
from hmlgsn_fast.inference import distances
from hmlgsn_fast.inference.duplicates import near_originals, same_originals
from hmlgsn_fast.inference.router import Prediction
from hmlgsn_fast.inference.search import Hit, checked_vectors, nearest, searchable
from hmlgsn_fast.model.corpus import Vectors, prepared_blocks
from hmlgsn_fast.model.encoder import Encoder, padded_word_vectors
from hmlgsn_fast.model.parts import ModelParts, load_model, save_model
from hmlgsn_fast.storage.folder import StoredModel
from hmlgsn_fast.storage.manifest import check_version
from hmlgsn_fast.text.cuts import counting_cuts
from hmlgsn_fast.text.normalize import check_ordered, checked_texts

if TYPE_CHECKING:
    import torch

    from hmlgsn_fast.data import Classes
    from hmlgsn_fast.nn import HMLGSN
    from hmlgsn_fast.text.vectors import WordVectors

Texts = str | Iterable[str]

# A query meets this many rows in one product.
INDEX_BLOCK_ROWS = 16384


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
    def load(
        cls,
        source: StrPath | None = None,
        *,
        device: str | torch.device = "cpu",
        precision: str | None = None,
    ) -> Self:
        """A bundled model, or the one in a folder or at a Hub name (`owner/name[@revision]`).

        The bundled ones are "en-small", the default, and the non-commercial "en-first".
        `device` is "cpu", "cuda", "cuda:N", or "auto": any GPU for training, and for inference
        unless the model runs folded on the CPU, as the bundled ones do.
        `precision` is "float32", or the faster "int16"; by default, the one it was saved with.
        """
        return cls(load_model(source, precision), device)

    def save(self, folder: StrPath) -> None:
        """Write the model, or replace the one in `folder`, as one step. Other files are kept."""
        save_model(self._encoder.parts, folder)

    @property
    def network(self) -> HMLGSN:
        """The torch module that turns word vectors into sentence vectors, in eval mode.

        It is built on first use. From then on, every call looks for changes to it.
        """
        return self._encoder.parts.network

    @property
    def precision(self) -> str:
        """The one in use: float32, unless int16 was asked for and suits the network."""
        return self._encoder.precision

    @property
    def score_range(self) -> tuple[float, float]:
        """The scale of the labels that the model was trained on. Its scores are in 0..1."""
        return self._encoder.parts.score_range

    @property
    def classes(self) -> list[Hashable]:
        """The labels that `predict` gives, if any, in the order of `predict_proba`."""
        router = self._encoder.parts.router
        return [] if router is None else list(router.labels)

    def encode(self, texts: Texts, normalize: bool = False) -> NDArray[np.float32]:
        """A row per text, in input order.

        `normalize` gives rows of length 1, for tools that compare by inner product or by Euclidean
        distance. An empty text stays a row of zeros.
        """
        encoder = self._encoder
        vectors = encoder.encode(_listed(texts, "texts"))
        if normalize and (metric := encoder.metric) != "cosine":
            warnings.warn(
                f"this model compares by {metric} distance, so normalised vectors rank texts "
                "differently from it; leave them as they are, and use that distance",
                stacklevel=2,
            )
        return distances.normalized(vectors) if normalize else vectors

    def similarity(self, u: ArrayLike, v: ArrayLike) -> NDArray[np.float64]:
        """The score of every row of `u` with every row of `v`, which are vectors from `encode`."""
        encoder = self._encoder
        width, metric = encoder.parts.config.output_size, encoder.metric
        left, right = (
            distances.prepared(checked_vectors(np.atleast_2d(rows), width, name), metric)
            for name, rows in (("u", u), ("v", v))
        )
        apart = distances.pairwise(left, right, metric).clip(min=0)
        apart[np.ix_(distances.is_blank(left, metric), distances.is_blank(right, metric))] = np.inf
        return encoder.scores(apart)

    def score(self, left: Texts, right: Texts) -> NDArray[np.float64]:
        """A score in 0..1 for each pair. A single string is paired with all of the other side.

        Two blank texts score 0.
        """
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
        vectors: Vectors | None = None,
    ) -> list[list[Hit]]:
        """For each query, the `k` nearest texts of the corpus, best first, as `Hit`s.

        The search is exact, and reads `corpus` once without holding it. `vectors` saves encoding
        it again: a file written by `hmlgsn encode`, or the array that `encode` returned. A blank
        text is never a hit, and has none.
        """
        encoder = self._encoder
        blocks = searchable(prepared_blocks(encoder, corpus, vectors), encoder.metric)
        with counting_cuts():
            return nearest(encoder, _listed(queries, "queries"), blocks, k)

    def index(self, corpus: Iterable[str], *, vectors: Vectors | None = None) -> Index:
        """The corpus, encoded and held in memory, to `search` many times. `vectors` as there."""
        encoder = self._encoder
        with counting_cuts():
            blocks = list(prepared_blocks(encoder, corpus, vectors))
        texts = [text for block, _ in blocks for text in block]
        points = np.concatenate([rows for _, rows in blocks] or [np.empty((0, 0), np.float32)])
        return Index(encoder, texts, points)

    def duplicates(
        self,
        texts: Iterable[str],
        threshold: float | None = None,
        any_numbers: bool = False,
        *,
        progress: bool = False,
    ) -> list[list[int]]:
        """Groups of two or more positions: a text to keep, then the later ones that repeat it.

        A text repeats one that has the same words and symbols in the same order, whatever their
        case, spacing and sentence punctuation. Blank texts are never duplicates.

        With a `threshold`, a text also joins the nearest earlier text that is kept, if their score
        reaches it, both whole and without any long passage that they share. The two must have the
        same numbers and codes, unless `any_numbers`. Texts that the model cannot read in full join
        only if they are the same.
        """
        from tqdm import tqdm

        texts, encoder = checked_texts(texts), self._encoder
        if threshold is None:
            if any_numbers:
                raise ValueError("any_numbers needs a threshold; without one, all words must match")
            found = same_originals(texts)
        else:
            with tqdm(None, "comparing", len(texts), unit=" texts", disable=not progress) as bar:
                found = near_originals(
                    encoder,
                    encoder.parts.lexicon,
                    texts,
                    threshold=threshold,
                    any_numbers=any_numbers,
                    advance=bar.update,
                )
        groups: dict[int, list[int]] = {}
        for position, (original, _) in enumerate(found):
            if original != position:
                groups.setdefault(original, [original]).append(position)
        return sorted(groups.values())

    def predict(self, texts: Texts, reject: bool = False) -> list[Prediction]:
        """A `(label, confidence)` for each text, from a model that `fit_classes` has trained.

        The confidence, in 0..1, is how near the text is to that class's centre. With `reject`, the
        label is None below a cut that kept 95% of the dev texts. A blank text's is always None.
        """
        return self._encoder.predict(_listed(texts, "texts"), reject)

    def predict_proba(self, texts: Texts) -> NDArray[np.float64]:
        """[texts, classes]: the probability of each of `classes`. A blank text's row is zeros.

        It only compares the classes, so it can be high for a text that fits none.
        """
        return self._encoder.probabilities(_listed(texts, "texts"))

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
        unlabelled: StrPath | Iterable[str] | None = None,
        seed: int = 0,
        out: StrPath | None = None,
        resume: bool = False,
        overwrite: bool = False,
        progress: bool = False,
    ) -> Self:
        """Fine-tune this model on `pairs`, in place, keeping the epoch that is best on `dev`.

        `pairs` and `dev` are anything that `load_pairs` takes or returns; without `dev`, a share is
        held out. Triplets, and pairs with no labels or all one label, are taken to match, and are
        learnt by ranking. Given `vectors`, or a `recipe` that describes a network, a new model is
        trained and takes this one's place. `unlabelled` is texts for the `teacher` to explain,
        or a file with one on each line. The other options are those of `hmlgsn train`. If training
        fails, the model is unchanged.
        """
        from hmlgsn_fast.data import Classes, load_pairs
        from hmlgsn_fast.text.vectors import load_vectors
        from hmlgsn_fast.training import train
        from hmlgsn_fast.training.recipe import load_recipe

        if not isinstance(pairs, Classes):  # which come from `fit_classes`
            pairs, dev = load_pairs(pairs), None if dev is None else load_pairs(dev)
        encoder = self._encoder
        has_network = recipe is not None and load_recipe(recipe, settings).network is not None
        parts = train(
            pairs,
            dev,
            recipe=recipe,
            settings=settings,
            start=None if has_network or vectors is not None else encoder.parts,
            vectors=load_vectors(vectors) if isinstance(vectors, str | os.PathLike) else vectors,
            teacher=teacher,
            unlabelled=unlabelled,
            seed=seed,
            out=out,
            resume=resume,
            overwrite=overwrite,
            device=encoder.requested_device,
            progress=progress,
        )
        self._encoder = Encoder.on(encoder.requested_device, parts)
        return self

    def fit_classes(
        self,
        texts: Iterable[str],
        labels: Iterable[Hashable],
        dev: tuple[Iterable[str], Iterable[Hashable]] | None = None,
        **options: Any,
    ) -> Self:
        """As `fit`, with its options, so that texts of one class are near, and `predict` works.

        `dev` is `(texts, labels)`. It chooses the epoch, and the cut for `reject`. A label that is
        not a str or a number is stored, and predicted, as `str(label)`.
        """
        if dev is not None and not (isinstance(dev, tuple | list) and len(dev) == 2):
            raise TypeError(f"dev is {reprlib.repr(dev)}; expected (texts, labels)")
        classes = _classes(texts, labels, "texts")
        return self.fit(classes, None if dev is None else _classes(*dev, "dev"), **options)

    def evaluate(self, pairs: Any) -> dict[str, Any]:
        """`pairs`, `pearson`, `spearman`, `mse` and the rest of `hmlgsn evaluate --json`.

        `pairs` is anything that `load_pairs` takes or returns.
        """
        from hmlgsn_fast.data import load_pairs
        from hmlgsn_fast.training import evaluate

        return evaluate(self._encoder.parts, load_pairs(pairs))

    def __reduce__(self) -> tuple[Any, ...]:
        parts, device = self._encoder.parts, self._encoder.device
        if parts.is_stored_exactly():
            return _unpickle, (type(self), *parts.to_stored(), device)
        return type(self), (parts, device)  # an altered network travels as torch pickles it

    def __repr__(self) -> str:
        encoder = self._encoder
        return f"{type(self).__name__}({encoder.parts.config}, device='{encoder.device}')"


class Index:
    """Texts with their vectors, from `SentenceSimilarity.index`.

    It keeps the model as it was then, whatever `fit` does later. It can be pickled, and searched
    from several threads at once.
    """

    def __init__(self, encoder: Encoder, texts: list[str], points: NDArray[np.float32]) -> None:
        self._encoder, self._texts, self._points = encoder, texts, points
        steps = (slice(at, at + INDEX_BLOCK_ROWS) for at in range(0, len(texts), INDEX_BLOCK_ROWS))
        blocks = ((texts[step], points[step]) for step in steps)
        self._blocks = list(searchable(blocks, encoder.metric))

    def search(self, queries: Texts, k: int = 10) -> list[list[Hit]]:
        """The hits that the model's `search` gives on this corpus."""
        return nearest(self._encoder, _listed(queries, "queries"), self._blocks, k)

    def __len__(self) -> int:
        return len(self._texts)

    def __reduce__(self) -> tuple[Any, ...]:
        model = SentenceSimilarity(self._encoder.parts, self._encoder.device)
        return _unpickle_index, (model, self._texts, self._points)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({len(self):,} texts)"


def parts_of(model: SentenceSimilarity) -> ModelParts:
    """For this package's own use."""
    return model._encoder.parts


def _unpickle(
    cls: type[SentenceSimilarity], manifest: dict[str, Any], files: Files, device: str
) -> SentenceSimilarity:
    """Pickles name this function, so it stays here."""
    check_version(manifest, "the pickled model")
    return cls(ModelParts.from_stored(StoredModel(manifest, files)), device)


def _unpickle_index(
    model: SentenceSimilarity, texts: list[str], points: NDArray[np.float32]
) -> Index:
    """Pickles name this function, so it stays here."""
    return Index(model._encoder, texts, points)


def _listed(texts: Texts, name: str) -> list[str]:
    if isinstance(texts, str):
        return [texts]
    return checked_texts(texts, name)


def _classes(texts: Iterable[str], labels: Iterable[Hashable], name: str) -> Classes:
    from hmlgsn_fast.data import Classes

    check_ordered(labels, "labels", "classes")
    return Classes.of(checked_texts(texts, name), labels, name)
