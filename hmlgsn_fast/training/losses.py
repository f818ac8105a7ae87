"""Losses: the papers' squared error on pairs, and the same with a teacher's scores added."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from hmlgsn_fast.training.recipe import Teacher
from hmlgsn_fast.training.student import Examples, Student

# Exact neighbours cost the square of the pool, so a larger one is first split into clusters.
CLUSTER_SIZE = 10_000
ROWS_PER_PASS = 1024


class Loss(nn.Module):
    """The mean loss over a batch of the indices below `size`. An epoch visits each index once."""

    def __init__(self, student: Student, size: int) -> None:
        super().__init__()
        self.student = student
        self.size = size


class PairLoss(Loss):
    def __init__(self, student: Student, examples: Examples) -> None:
        super().__init__(student, len(examples.labels))
        self.examples = examples

    def forward(self, batch: Tensor) -> Tensor:
        return self._pair_loss(self.student(self.examples.sentences[batch]), batch)

    def _pair_loss(self, vectors: Tensor, batch: Tensor) -> Tensor:
        distances = self.student.network.distance(*vectors.unbind(1))
        return F.mse_loss(self.student.predict(distances), self.examples.labels[batch])


class TeacherLoss(PairLoss):
    """Adds near neighbours of a batch's sentences, and matches the teacher on every two of them.

    Row i of `teacher_vectors` is the teacher's unit vector for the student's sentence i.
    """

    def __init__(
        self, student: Student, examples: Examples, teacher_vectors: Tensor, settings: Teacher
    ) -> None:
        super().__init__(student, examples)
        self.teacher_vectors = teacher_vectors
        self.nearest = nearest(teacher_vectors, settings.neighbour_pool)
        self.settings = settings

    def forward(self, batch: Tensor) -> Tensor:
        own = self.examples.sentences[batch].flatten()
        around = own[torch.arange(self.settings.neighbours) % len(own)]
        picks = torch.randint(self.nearest.shape[1], around.shape, generator=self.student.generator)
        sentences = torch.cat([own, self.nearest[around, picks]])
        vectors = self.student(sentences)
        teacher_vectors = self.teacher_vectors[sentences].to(vectors.device)
        matching = similarity_matching_loss(
            self.student, vectors, (teacher_vectors @ teacher_vectors.T).clamp(0, 1)
        )
        labelled = self._pair_loss(vectors[: len(own)].unflatten(0, (-1, 2)), batch)
        return labelled + self.settings.weight * matching


def similarity_matching_loss(
    student: Student, vectors: Tensor, targets: Tensor, power: float = 0.5
) -> Tensor:
    """Squared error on every two sentences. Most are unrelated, so similar ones count for more."""
    weights = targets.clamp(min=0).pow(power).fill_diagonal_(0)
    errors = (student.predict(all_distances(student, vectors)) - targets).square()
    return (weights * errors).sum() / weights.sum().clamp(min=1e-6)


def all_distances(student: Student, vectors: Tensor) -> Tensor:
    """As the network's `distance` between every two rows, without a [rows, rows, width] tensor."""
    metric = student.network.config.metric
    if metric == "cosine":
        units = F.normalize(vectors, dim=1)
        return 1 - units @ units.T
    return torch.cdist(vectors, vectors, p=1 if metric == "manhattan" else 2)


def nearest(units: Tensor, count: int) -> Tensor:
    """For each unit vector, the rows of `count` others that are closest within its cluster."""
    found = torch.empty(len(units), count, dtype=torch.int64)
    for members in _clusters(units):
        pool = units[members]
        others = max(1, min(count, len(members) - 1))
        for rows in torch.arange(len(members)).split(ROWS_PER_PASS):
            cosines = pool[rows] @ pool.T
            cosines[torch.arange(len(rows)), rows] = -torch.inf
            best = cosines.topk(others).indices
            found[members[rows]] = members[best[:, torch.arange(count) % others]]
    return found


def _clusters(units: Tensor) -> list[Tensor]:
    """A few rounds of spherical k-means."""
    if len(units) <= 3 * CLUSTER_SIZE:
        return [torch.arange(len(units))]
    centres = units[::CLUSTER_SIZE]
    for _ in range(8):
        owners = (units @ centres.T).argmax(dim=1)
        centres = F.normalize(torch.zeros_like(centres).index_add_(0, owners, units), dim=1)
    return [(owners == owner).nonzero()[:, 0] for owner in owners.unique()]
