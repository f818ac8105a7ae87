"""Fits the router of a model that was trained on classes."""

import logging
from collections.abc import Hashable, Sequence
from dataclasses import replace

import numpy as np
import torch
from numpy.typing import NDArray
from torch.nn import functional as F

from hmlgsn_fast.inference.distances import Matrix, normalized
from hmlgsn_fast.inference.router import Router
from hmlgsn_fast.model.encoder import Encoder
from hmlgsn_fast.model.parts import ModelParts
from hmlgsn_fast.training.validation import RetrievalValidation

logger = logging.getLogger(__name__)

KEPT_SHARE = 0.95
# The weight of the L2 penalty against the summed loss: 1 / C in scikit-learn.
PENALTY = 0.1
ITERATIONS = 50
# Each iteration holds texts x classes logits. With more classes, the nearest centre decides.
MAX_REGRESSION_CLASSES = 1000
# Products with the centres lie too close together to be logits.
CENTRE_SCALE = 16


def fit_router(
    parts: ModelParts, split: RetrievalValidation, labels: Sequence[Hashable], *, refit: bool
) -> Router:
    """Learns from the candidates, and chooses the cut on the queries. `refit` then learns both."""
    features, count = Encoder(parts).features(split.texts), len(split.queries)
    classes = np.array([split.groups[text] for text in split.texts])
    router = _fitted(features[count:], classes[count:], labels)
    cut = float(np.quantile(router.classify(features[:count])[1], 1 - KEPT_SHARE, method="lower"))
    logger.info("rejecting cuts at a confidence of %.3f, chosen on %d dev texts", cut, count)
    return replace(_fitted(features, classes, labels) if refit else router, cut=cut, held_out=count)


def _fitted(features: Matrix, classes: NDArray[np.int64], labels: Sequence[Hashable]) -> Router:
    """Multinomial logistic regression, over the classes that have texts."""
    present, classes = np.unique(classes, return_inverse=True)
    sums = np.zeros((len(present), features.shape[1]), np.float32)
    np.add.at(sums, classes, features)
    centres = normalized(sums)
    x, y = torch.from_numpy(features), torch.from_numpy(classes)
    weight, bias = torch.from_numpy(centres.copy()), x.new_zeros(len(present))
    optimizer = torch.optim.LBFGS(
        [weight.requires_grad_(), bias.requires_grad_()],
        max_iter=ITERATIONS,
        history_size=10,
        line_search_fn="strong_wolfe",
    )

    def loss() -> torch.Tensor:
        optimizer.zero_grad()
        penalty = PENALTY / 2 * weight.square().sum() / len(x)
        (total := F.cross_entropy(F.linear(x, weight, bias), y) + penalty).backward()
        return total.detach()

    if len(present) <= MAX_REGRESSION_CLASSES:
        optimizer.step(loss)
    else:
        weight = weight * CENTRE_SCALE
    named = [labels[number] for number in present]
    return Router(named, weight.detach().numpy(), bias.detach().numpy(), centres)
