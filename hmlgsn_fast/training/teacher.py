"""A sentence-transformers model as a teacher: load it, fine-tune it on pairs, embed text."""

import logging
import os
from collections.abc import Sequence
from typing import TYPE_CHECKING

import torch
from torch import Tensor
from torch.nn import functional as F

from hmlgsn_fast._support.optional import import_optional
from hmlgsn_fast.data import Pair

if TYPE_CHECKING:
    from sentence_transformers import SentenceTransformer

logger = logging.getLogger(__name__)

BATCH_SIZE = 32
WARMUP_SHARE = 0.1


def load(name: str, device: str = "cpu") -> "SentenceTransformer":
    """Open a teacher by its Hugging Face Hub name or its folder."""
    package = import_optional("sentence_transformers", extra="teacher", purpose="--teacher")
    teacher: SentenceTransformer = package.SentenceTransformer(
        os.path.expanduser(name), device=device
    )
    return teacher.float()  # Adam's squared gradients underflow in half precision


def embed(teacher: "SentenceTransformer", texts: Sequence[str]) -> Tensor:
    """Unit vectors on the CPU, a row per text."""
    vectors = teacher.encode(list(texts), batch_size=64, show_progress_bar=False)
    return F.normalize(torch.from_numpy(vectors).float(), dim=-1)


def fine_tune(
    teacher: "SentenceTransformer", pairs: Sequence[Pair], epochs: int, learning_rate: float
) -> None:
    """Fit the teacher's cosines to labels in 0..1, drawing on torch's global generator."""
    left, right = [pair.left for pair in pairs], [pair.right for pair in pairs]
    labels = torch.tensor([pair.score for pair in pairs])
    steps = max(1, epochs * -(-len(labels) // BATCH_SIZE))
    optimizer = torch.optim.AdamW(teacher.parameters(), lr=learning_rate, fused=True)
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimizer, lambda step: min((step + 1) / (WARMUP_SHARE * steps), 1 - step / steps)
    )
    teacher.train()
    for epoch in range(epochs):
        logger.info("fine-tuning the teacher: epoch %d of %d", epoch + 1, epochs)
        for batch in torch.randperm(len(labels)).split(BATCH_SIZE):
            texts = [side[i] for side in (left, right) for i in batch.tolist()]
            first, second = _embed_with_gradient(teacher, texts).chunk(2)
            cosines = F.cosine_similarity(first, second)
            optimizer.zero_grad()
            F.mse_loss(cosines, labels[batch].to(cosines)).backward()
            torch.nn.utils.clip_grad_norm_(teacher.parameters(), 1.0)
            optimizer.step()
            schedule.step()
    teacher.eval()


def _embed_with_gradient(teacher: "SentenceTransformer", texts: list[str]) -> Tensor:
    # Texts of like length go together, or half of the arithmetic would be spent on padding.
    order = torch.tensor([len(text) for text in texts]).argsort(stable=True)
    vectors = []
    for group in order.chunk(3):
        features = teacher.preprocess([texts[i] for i in group.tolist()])
        features = {
            name: value.to(teacher.device) if isinstance(value, Tensor) else value
            for name, value in features.items()
        }
        vectors.append(teacher(features)["sentence_embedding"])
    return torch.cat(vectors)[order.argsort()]
