"""The bundled model's loss: imitate the teacher, fit the labels, and tell contrasts apart."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from experiments.bundled.contrasts import Triple
from hmlgsn_fast.ops.lengths import mean_of_packed
from hmlgsn_fast.text.lexicon import Lexicon
from hmlgsn_fast.training.losses import Loss, similarity_matching_loss
from hmlgsn_fast.training.student import Examples, Student

# Each direction of the GRU has 64 units, to hold an agent and a patient and still do other work.
ROLE_RANK = 16


@dataclass(frozen=True)
class LossConfig:
    """What a step holds beside its anchors, and how much each part counts."""

    neighbours: int = 3  # for each anchor
    neighbour_pool: int = 16
    power: float = 1.0
    pairs: int = 6
    pair_weight: float = 0.05
    triples: int = 64
    triple_weight: float = 0.1
    # Cosine distances: the most for a paraphrase, and that of a pair that differs in one point.
    paraphrase: float = 0.06
    contrast: float = 0.45
    short: int = 9  # in a sentence of more tokens than this, one point matters that much less
    role_weight: float = 0.5
    state_penalty: float = 0.015


class Contrasts(NamedTuple):
    sentences: Tensor  # [triples, 3]: anchor, same, different
    directions: Tensor  # [triples, width]: see `role_directions`


class DistillationLoss(Loss):
    """Row i of `teacher_vectors` and of `nearest` is for the student's sentence `corpus[i]`."""

    def __init__(
        self,
        student: Student,
        corpus: Tensor,
        teacher_vectors: Tensor,
        nearest: Tensor,
        examples: Examples,
        contrasts: Contrasts,
        config: LossConfig,
    ) -> None:
        super().__init__(student, len(corpus))
        self.corpus, self.teacher_vectors, self.nearest = corpus, teacher_vectors, nearest
        self.examples, self.contrasts, self.config = examples, contrasts, config

    def forward(self, anchors: Tensor) -> Tensor:
        student, config = self.student, self.config
        draw = partial(torch.randint, generator=student.generator)
        picks = draw(config.neighbour_pool, (len(anchors), config.neighbours))
        rows = torch.cat([anchors, self.nearest[anchors].gather(1, picks).flatten()])
        pairs = draw(len(self.examples.labels), (config.pairs,))
        triples = draw(len(self.contrasts.sentences), (config.triples,))

        groups = [
            self.corpus[rows],
            self.examples.sentences[pairs].flatten(),
            self.contrasts.sentences[triples].flatten(),
        ]
        words, lengths = student.packed(torch.cat(groups))
        vectors = student.encode(words, lengths)
        read, paired, contrasted = vectors.split(list(map(len, groups)))
        teacher_vectors = self.teacher_vectors[rows]
        scores = student.predict(student.network.distance(paired[0::2], paired[1::2]))
        return (
            similarity_matching_loss(
                student, read, teacher_vectors @ teacher_vectors.T, config.power
            )
            + config.pair_weight * F.mse_loss(scores, self.examples.labels[pairs])
            + config.triple_weight * self._contrast_loss(contrasted, triples)
            + config.state_penalty * self._state_share(vectors, words, lengths)[: len(rows)].mean()
        )

    def _state_share(self, vectors: Tensor, words: Tensor, lengths: Tensor) -> Tensor:
        """The GRU's part of each vector over the mean word's part, for the long sentences.

        A mean of words shrinks with length and a GRU's state does not, so it would take over.
        """
        output = self.student.network.output
        assert output is not None
        plain = mean_of_packed(words, lengths) @ output.weight[:, -words.shape[1] :].T
        ratio = (vectors - plain).square().sum(dim=1) / plain.detach().square().sum(dim=1)
        return ratio * (lengths / self.config.short - 1).relu()

    def _contrast_loss(self, vectors: Tensor, triples: Tensor) -> Tensor:
        """In roots of cosine distances, which still have a gradient where a swap starts, at 0."""
        config = self.config
        anchor, same, different = F.normalize(vectors, dim=1).unflatten(0, (-1, 3)).unbind(1)
        near, far = (anchor - same) / 2**0.5, (anchor - different) / 2**0.5
        lengths = self.student.lengths[self.contrasts.sentences[triples, 0]]
        wanted = (config.contrast * (config.short / lengths).clamp(max=1)).sqrt()

        too_far = (near.norm(dim=1) - config.paraphrase**0.5).relu().square()
        length_error = (far.norm(dim=1) - wanted).square()
        directions = self.contrasts.directions[triples]
        has_roles = directions.any(dim=1)
        direction_error = (far - wanted[:, None] * directions).square().sum(dim=1) * has_roles
        return (too_far + length_error + config.role_weight * direction_error).mean()


def role_directions(triples: Sequence[Triple], lexicon: Lexicon) -> Tensor:
    """Which way a swap should move a sentence: along a fixed projection of (agent - patient).

    Distances alone teach first noun against second noun, which gets every passive wrong. A triple
    with no known participants gets zeros.
    """

    def means(texts: list[str]) -> Tensor:
        tokens = lexicon.tokenize(texts)
        words, lengths = torch.from_numpy(lexicon.lookup(tokens)), torch.from_numpy(tokens.lengths)
        return F.normalize(mean_of_packed(words, lengths), dim=1)

    differences = means([t.agent for t in triples]) - means([t.patient for t in triples])
    axes = torch.linalg.eigh(differences.T @ differences).eigenvectors
    # Read along the axes on which participants differ most; write where they differ least.
    return F.normalize(differences @ axes[:, -ROLE_RANK:], dim=1) @ axes[:, :ROLE_RANK].T
