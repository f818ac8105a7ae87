"""The losses of `en-small`: one tunes the table, and one trains the gates on it."""

import tomllib
from collections.abc import Sequence
from pathlib import Path
from types import SimpleNamespace

import torch
from torch import Tensor
from torch.nn import functional as F

from experiments.bundled.contrasts import Triple
from experiments.bundled.corpora import DIFFERS, ENTAILS, SAME
from experiments.bundled.training_data import TrainingData
from experiments.scorers import unit_means
from hmlgsn_fast import reference
from hmlgsn_fast.training.losses import Loss, nearest
from hmlgsn_fast.training.student import Student

CONFIG = SimpleNamespace(**tomllib.loads(Path(__file__).with_suffix(".toml").read_text("utf-8")))


class TeacherLoss(Loss):
    """Matches cosines among sentences and their near neighbours, and fits a few labels."""

    def __init__(self, student: Student, data: TrainingData, size: int) -> None:
        super().__init__(student, size)
        texts, self.teacher = data.taught
        self.corpus = student.indices(texts)
        self.nearest = nearest(self.teacher, CONFIG.neighbour_pool)
        self.table = unit_means(student.lexicon, texts)
        self.examples = student.examples(data.pairs)
        student.rescale(self.examples)

    def _draw(self, among: int, *shape: int) -> Tensor:
        return torch.randint(among, shape, generator=self.student.generator)

    def _step(self, anchors: Tensor, teacher_share: float, *others: Tensor) -> tuple[Tensor, ...]:
        """The loss, the rows of the corpus read, their unit vectors, and those of `others`."""
        anchors = anchors % len(self.corpus)
        picks = self._draw(CONFIG.neighbour_pool, len(anchors), CONFIG.neighbours)
        rows = torch.cat([anchors, self.nearest[anchors].gather(1, picks).flatten()])
        pairs = self._draw(len(self.examples.labels), CONFIG.pairs)
        groups = [self.corpus[rows], self.examples.sentences[pairs], *others]
        units = F.normalize(self.student(torch.cat([group.flatten() for group in groups])), dim=1)
        parts = zip(units.split([group.numel() for group in groups]), groups, strict=True)
        read, paired, *rest = (part.unflatten(0, group.shape) for part, group in parts)

        taught, own = (vectors[rows] @ vectors[rows].T for vectors in (self.teacher, self.table))
        weights = taught.clamp(min=0).square().fill_diagonal_(0)  # most pairs are unrelated
        errors = (read @ read.T - own.lerp(taught, teacher_share)).square()
        labelled = F.mse_loss(
            self.student.predict(1 - _cosines(paired)), self.examples.labels[pairs]
        )
        loss = (weights * errors).sum() / weights.sum() + CONFIG.pair_weight * labelled
        return loss, rows, read, *rest


class TableLoss(TeacherLoss):
    """Also regresses on the teacher's principal components, rotated onto the table."""

    def __init__(self, student: Student, data: TrainingData, size: int) -> None:
        super().__init__(student, data, size)
        left, _, right = torch.linalg.svd(self.teacher.T @ self.table, full_matrices=False)
        self.rotated = F.normalize(self.teacher @ left @ right, dim=1)

    def forward(self, anchors: Tensor) -> Tensor:
        loss, rows, read = self._step(anchors, 1.0)
        apart = 1 - (read * self.rotated[rows]).sum(dim=1)
        return loss + CONFIG.regression_weight * apart.mean()


class GateLoss(TeacherLoss):
    """Also keeps paraphrases as near as the table has them, and moves contrasts away."""

    def __init__(self, student: Student, data: TrainingData, size: int) -> None:
        super().__init__(student, data, size)
        self.agreeing = self._with_cosines([row[:2] for row in data.related(SAME, ENTAILS)])
        self.differing = self._with_cosines([row[:2] for row in data.related(DIFFERS)])
        self.triples = self._with_cosines([triple.sentences for triple in data.triples])
        self.directions, self.pulls = _directions(data.triples, student)
        contrasts = [CONFIG.edit_contrast if t.is_edit else CONFIG.contrast for t in data.triples]
        shortness = (CONFIG.short / student.lengths[self.triples[0][:, 0]]).clamp(max=1)
        self.contrasts = torch.tensor(contrasts) * shortness

    def forward(self, anchors: Tensor) -> Tensor:
        sets = (self.agreeing, self.differing, self.triples)
        counts = (CONFIG.related, CONFIG.related // 2, CONFIG.triples)
        picks = [self._draw(len(rows), n) for (rows, _), n in zip(sets, counts, strict=True)]
        groups = [rows[picked] for (rows, _), picked in zip(sets, picks, strict=True)]
        seen: list[Tensor] = []
        with self.student.network.gates.register_forward_hook(lambda *call: seen.append(call[2])):
            loss, _, _, *units = self._step(anchors, CONFIG.teacher_share, *groups)
        (gates,) = seen
        # How far each first pair has fallen below the table's cosine.
        agreeing, differing, same = (
            cosines[picked] - _cosines(vectors)
            for (_, cosines), picked, vectors in zip(sets, picks, units, strict=True)
        )
        kept = CONFIG.same_weight * same.relu().square().mean()
        return (
            loss
            + CONFIG.agree_weight * agreeing.relu().square().mean()
            + CONFIG.differ_weight * (CONFIG.contrast / 2 - differing).relu().square().mean()
            + CONFIG.triple_weight * (kept + self._contrast_loss(units[2], picks[2]))
            + CONFIG.plain_weight * gates[..., 0].square().mean()
            + CONFIG.sparse_weight * gates[..., 1:3].abs().mean()
        )

    def _contrast_loss(self, units: Tensor, picked: Tensor) -> Tensor:
        """In roots of cosine distances, which still have a gradient where a swap starts, at 0."""
        wanted = self.contrasts[picked].sqrt()
        anchor, same, different = units.unbind(1)
        near, far = (anchor - same) / 2**0.5, (anchor - different) / 2**0.5
        too_near = (wanted - far.norm(dim=1)).relu().square()
        misranked = (near.norm(dim=1) + CONFIG.margin - far.norm(dim=1)).relu().square()
        astray = (far - wanted[:, None] * self.directions[picked]).square().sum(dim=1)
        return (too_near + CONFIG.rank_weight * misranked + self.pulls[picked] * astray).mean()

    def _with_cosines(self, rows: Sequence[Sequence[str]]) -> tuple[Tensor, Tensor]:
        """The student's indices, and the table's cosine between each row's first two sentences."""
        indices = self.student.indices(text for row in rows for text in row).view(len(rows), -1)
        means = unit_means(self.student.lexicon, [text for row in rows for text in row[:2]])
        return indices, _cosines(means.unflatten(0, (-1, 2)))


def _cosines(units: Tensor) -> Tensor:
    return (units[:, 0] * units[:, 1]).sum(dim=1)


def _directions(triples: Sequence[Triple], student: Student) -> tuple[Tensor, Tensor]:
    """From each contrast to its anchor, and how much that direction counts.

    It is agent minus patient, or the whole sentence, under a gate. Distances alone teach first noun
    against second noun, which gets every passive wrong.
    """
    lexicon, signs = student.lexicon, student.network.signs
    moved = unit_means(lexicon, [triple.agent or triple.anchor for triple in triples])
    moved -= unit_means(lexicon, [triple.patient for triple in triples])
    gates, ways, pulls = torch.tensor([CONFIG.gates[triple.kind] for triple in triples]).T
    means = (F.one_hot(gates.long(), 1 + len(signs)) * ways[:, None])[:, :, None] * moved[:, None]
    has_direction = moved.norm(dim=1) > 1e-3  # the same digits in another order have none
    return F.normalize(reference.sum_of_means(means, signs), dim=1), pulls * has_direction
