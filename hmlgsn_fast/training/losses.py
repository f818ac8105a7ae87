"""Losses: the papers' squared error on pairs, the same with a teacher added, and ranking."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from hmlgsn_fast.training.distributed import ProcessGroup
from hmlgsn_fast.training.matches import Matches
from hmlgsn_fast.training.recipe import Teacher
from hmlgsn_fast.training.student import Examples, Student
from hmlgsn_fast.training.validation import TEMPERATURE

# Exact neighbours cost the square of the pool, so a larger one is first split into clusters.
CLUSTER_SIZE = 10_000
ROWS_PER_PASS = 1024
# A few examples are repeated, or an epoch would be a step or two.
MIN_EPOCH_SIZE = 2048
MAX_REPEATS = 8
# An epoch repeats the labelled pairs until it has one for every few unlabelled texts. For every few
# pairs, a step draws one of those texts, and some of its neighbours.
UNLABELLED_PER_PAIR = 4
PAIRS_PER_ANCHOR = 4
NEIGHBOURS_PER_ANCHOR = 3


class Loss(nn.Module):
    """The mean loss over a batch of the indices below `size`. An epoch visits each index once."""

    # Whether each rank can take the mean over its own part of a batch.
    is_separable = True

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

    Row i of `teacher_vectors` is the teacher's unit vector for the student's sentence i. The
    `unlabelled` sentences are drawn too, since many are no labelled sentence's neighbour.
    """

    def __init__(
        self,
        student: Student,
        examples: Examples,
        teacher_vectors: Tensor,
        settings: Teacher,
        unlabelled: Tensor,
    ) -> None:
        super().__init__(student, examples)
        self.size *= max(1, -(-len(unlabelled) // (UNLABELLED_PER_PAIR * self.size)))
        self.unlabelled = unlabelled
        self.teacher_vectors = teacher_vectors
        self.nearest = nearest(teacher_vectors, settings.neighbour_pool)
        self.settings = settings

    def forward(self, batch: Tensor) -> Tensor:
        batch = batch % len(self.examples.labels)
        own, anchors = self.examples.sentences[batch].flatten(), self._anchors(len(batch))
        around = own[torch.arange(self.settings.neighbours) % len(own)]
        around = torch.cat([around, anchors.repeat(NEIGHBOURS_PER_ANCHOR)])
        picks = torch.randint(self.nearest.shape[1], around.shape, generator=self.student.generator)
        sentences = torch.cat([own, anchors, self.nearest[around, picks]])
        vectors = self.student(sentences)
        teacher_vectors = self.teacher_vectors[sentences].to(vectors.device)
        targets = (teacher_vectors @ teacher_vectors.T).clamp(0, 1)
        # Most sentences are unrelated, so similar ones count for more.
        weights = targets.sqrt().fill_diagonal_(0)
        errors = (self.student.predict(all_distances(self.student, vectors)) - targets).square()
        matching = (weights * errors).sum() / weights.sum().clamp(min=1e-6)
        labelled = self._pair_loss(vectors[: len(own)].unflatten(0, (-1, 2)), batch)
        return labelled + self.settings.weight * matching

    def _anchors(self, pairs: int) -> Tensor:
        if not len(self.unlabelled):
            return self.unlabelled
        count, generator = -(-pairs // PAIRS_PER_ANCHOR), self.student.generator
        return self.unlabelled[torch.randint(len(self.unlabelled), (count,), generator=generator)]


class RankingLoss(Loss):
    """InfoNCE: each text of a match must pick the other, over the batch's texts of other groups."""

    is_separable = False

    def __init__(self, student: Student, matches: Matches, group: ProcessGroup) -> None:
        count = len(matches.train)
        super().__init__(student, count * min(MAX_REPEATS, -(-MIN_EPOCH_SIZE // count)))
        self.group = group
        # Where an example has no positive or no negative, its anchor stands in.
        texts = (text or match.anchor for match in matches.train for text in match)
        self.examples = student.indices(texts).view(-1, 3)

        sentences = student.indices(matches.groups)
        groups = torch.tensor(list(matches.groups.values()))
        self.groups = torch.full_like(student.lengths, -1).index_copy(0, sentences, groups)
        self.members = sentences[groups.argsort(stable=True)]
        self.places = torch.zeros_like(self.groups)
        self.places[self.members] = torch.arange(len(sentences))
        self.sizes = groups.bincount()
        self.starts = self.sizes.cumsum(0) - self.sizes

    def forward(self, batch: Tensor) -> Tensor:
        anchors, given, negatives = self.examples[batch % len(self.examples)].unbind(1)
        drawn = self.group.broadcast(lambda: self._others_of_group(anchors))
        positives = torch.where(given == anchors, drawn, given)
        sentences, rows = torch.stack([anchors, positives, negatives]).unique(return_inverse=True)
        vectors = self.group.gathered(self.student, sentences)
        logits = self.student.network.similarity(all_distances(self.student, vectors)) / TEMPERATURE

        groups, rows = self.groups[sentences].to(logits.device), rows[:2].to(logits.device)
        # Finite, so that a batch of one group has no NaN in its gradient.
        wrong = logits.masked_fill(groups[:, None] == groups, -1e4).logsumexp(dim=1)
        queries, answers = rows.flatten(), rows.flip(0).flatten()
        # gather, whose gradient on a CPU is summed in a fixed order.
        right = logits.flatten().gather(0, queries * len(logits) + answers)
        return F.softplus(wrong.gather(0, queries) - right).mean()

    def _others_of_group(self, sentences: Tensor) -> Tensor:
        """A random other member for each, or itself if it is alone."""
        sizes, starts = self.sizes[self.groups[sentences]], self.starts[self.groups[sentences]]
        draws = torch.randint(1 << 62, sentences.shape, generator=self.student.generator)
        steps = 1 + draws % (sizes - 1).clamp(min=1)
        return self.members[starts + (self.places[sentences] - starts + steps) % sizes]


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
