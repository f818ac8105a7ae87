"""A sentence-transformers model as a teacher: load it, fine-tune it on pairs, embed text."""

import logging
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from hmlgsn_fast._support.optional import import_optional
from hmlgsn_fast.data import Pair
from hmlgsn_fast.ops.backends import cpu
from hmlgsn_fast.training.recipe import Teacher
from hmlgsn_fast.training.seeding import global_seed

if TYPE_CHECKING:
    from sentence_transformers import SentenceTransformer

logger = logging.getLogger(__name__)

BATCH_SIZE = 32
WARMUP_SHARE = 0.1
# The rate for a million weights, which gives 1.2e-4 for all-MiniLM-L6-v2 and 4.2e-5 for a model of
# BERT's size.
RATE_OF_A_MILLION = 3.9e-4


def load(name: str, device: str = "cpu") -> "SentenceTransformer":
    """Open a teacher by its Hugging Face Hub name or its folder."""
    package = import_optional("sentence_transformers", extra="teacher", purpose="--teacher")
    teacher: SentenceTransformer = package.SentenceTransformer(
        os.path.expanduser(name), device=device
    )
    return teacher.float()  # Adam's squared gradients underflow in half precision


def fine_tuned(
    name: str, pairs: Sequence[Pair], settings: Teacher, device: torch.device
) -> "SentenceTransformer":
    """It is the same for every seed of a run, so that several students can share it."""
    with global_seed(device, 0):
        teacher = load(name, str(device))
        fine_tune(teacher, pairs, settings.epochs, settings.learning_rate or rate_for(teacher))
    return teacher


def rate_for(teacher: nn.Module) -> float:
    """Adam moves every weight by about the rate, so a step's length grows as their count's root.

    Tables do not count, since a step reaches few of their rows.
    """
    layers = (m for m in teacher.modules() if not isinstance(m, nn.Embedding | nn.EmbeddingBag))
    count = sum(weight.numel() for layer in layers for weight in layer.parameters(recurse=False))
    return float(RATE_OF_A_MILLION / max(count / 1e6, 1) ** 0.5)


def embed(
    teacher: "SentenceTransformer", texts: Sequence[str], *, exact: bool = True, bar: bool = False
) -> Tensor:
    """Unit vectors on the CPU, a row per text. Unless `exact`, products may be in bfloat16."""
    with _mixed_precision(teacher.device, enabled=not exact):
        vectors = teacher.encode(list(texts), batch_size=64, show_progress_bar=bar)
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
            with _mixed_precision(teacher.device):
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
        vectors.append(teacher(features)["sentence_embedding"].float())
    return torch.cat(vectors)[order.argsort()]


@contextmanager
def _mixed_precision(device: torch.device, *, enabled: bool = True) -> Iterator[None]:
    """bfloat16 products, where the hardware has them. Elsewhere they are far slower."""
    if device.type == "cuda":
        has_products = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        has_products = cpu.IS_BUILT and cpu.native().bfloat16
    lowers = enabled and has_products
    try:
        with torch.autocast(device.type, torch.bfloat16 if lowers else None, enabled=lowers):
            yield
    finally:
        # Inside any other autocast block, even a disabled one, torch would keep the cast weights,
        # and the next step would not see its update.
        torch.clear_autocast_cache()
