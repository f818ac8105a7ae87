"""The training loop: steps, a moving average, selection on dev, and state that survives a kill.

Every random draw is seeded by (seed, epoch or step, rank). A run's state is therefore only its
tensors and its step number, and a resumed run repeats an unbroken one bit for bit.
"""

import logging
import math
import signal
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field

import numpy as np
import torch
from torch import Tensor, nn
from tqdm import tqdm

from hmlgsn_fast.training.checkpoint import Checkpoints, State
from hmlgsn_fast.training.distributed import ProcessGroup
from hmlgsn_fast.training.losses import Loss
from hmlgsn_fast.training.recipe import Recipe
from hmlgsn_fast.training.validation import Validation, describe, is_too_coarse

logger = logging.getLogger(__name__)

WARMUP_SHARE = 0.02
# The residual map starts as the identity, which steps of the full rate would drown in noise.
RESIDUAL_RATE = 0.1
Weights = dict[str, Tensor]


@dataclass
class Progress:
    step: int = 0
    loss_sum: float = 0.0  # over this epoch's steps so far
    best_epoch: int = 0
    # The measure on dev, then the smooth figure.
    best_metric: list[float] = field(default_factory=lambda: [-math.inf])


class Loop:
    """One stage of training. `run` leaves the student with its best weights on dev."""

    def __init__(
        self, loss: Loss, dev: Validation, recipe: Recipe, *, seed: int, group: ProcessGroup
    ) -> None:
        self.student, self.size, self.dev = loss.student, loss.size, dev
        self.settings, self.seed, self.group = recipe.training, seed, group
        self.steps_per_epoch = -(-self.size // self.settings.batch_size)
        self.loss, self.is_separable = group.wrap(loss), loss.is_separable
        self.weights = {n: p for n, p in self.student.named_parameters() if p.requires_grad}
        if not self.weights:
            raise ValueError(
                "this network has no weights to train; tune the vectors, or add a layer"
            )
        self.optimizer = _optimizer(self.weights, recipe)
        self.rates = [group["lr"] for group in self.optimizer.param_groups]
        self.ema = _cloned(self.weights) if self.settings.ema_decay else {}
        self.best = _cloned(self.weights)
        self.saved: dict[str, Mapping[str, Tensor]]
        self.saved = {"weights": self.weights, "ema": self.ema, "best": self.best}
        self.progress = Progress()

    def run(
        self,
        epochs: int,
        checkpoints: Checkpoints,
        *,
        stage: str = "training",
        may_keep_start: bool = False,
        show_bar: bool = False,
    ) -> Progress:
        if state := checkpoints.load(stage):
            self._restore(state)
            logger.info("resuming %s after %d steps", stage, self.progress.step)
        elif may_keep_start:
            logger.info("at the start: %s", self._validate(0, self.ema))

        total = epochs * self.steps_per_epoch
        is_shown = show_bar and self.group.can_show_bar()
        bar = tqdm(desc=stage, total=total, initial=self.progress.step, disable=not is_shown)
        with bar, _deferred_interrupts() as interrupted:
            for batch in self._batches(epochs):
                self._step(batch, total)
                bar.update()
                epoch, into_epoch = divmod(self.progress.step, self.steps_per_epoch)
                if not into_epoch:
                    loss = self.group.mean(self.progress.loss_sum) / self.steps_per_epoch
                    self.progress.loss_sum = 0.0
                    report = self._validate(epoch, self.ema)
                    checkpoints.save(stage, self._state())
                    logger.info(
                        "%s, epoch %d/%d: loss %.4f, %s", stage, epoch, epochs, loss, report
                    )
                if self.group.any(interrupted.is_set()):
                    checkpoints.save(stage, self._state())
                    if checkpoints.folder:
                        logger.info("the state is saved; add --resume to go on")
                    raise KeyboardInterrupt
        _assign(self.weights, self.best)
        self.student.zero_grad()
        return self.progress

    def _batches(self, epochs: int) -> Iterator[Tensor]:
        first, done = divmod(self.progress.step, self.steps_per_epoch)
        for epoch in range(first, epochs):
            if 0 < self.settings.patience <= epoch - self.progress.best_epoch:
                return
            order = np.random.default_rng([self.seed, epoch]).permutation(self.size)
            batches = torch.from_numpy(order).split(self.settings.batch_size)
            yield from batches[done if epoch == first else 0 :]

    def _step(self, batch: Tensor, total: int) -> None:
        step, settings = self.progress.step, self.settings
        self.student.seed(self.seed, step, self.group.rank)
        if settings.schedule == "linear":
            factor = min((step + 1) / (WARMUP_SHARE * total), 1 - step / total)
            for group, rate in zip(self.optimizer.param_groups, self.rates, strict=True):
                group["lr"] = rate * factor

        self.student.train()
        self.optimizer.zero_grad()
        part, weight = self.group.shard(batch) if self.is_separable else (batch, 1.0)
        loss = self.loss(part) * weight
        loss.backward()
        if settings.clip:
            nn.utils.clip_grad_norm_(self.weights.values(), settings.clip, foreach=True)
        self.optimizer.step()

        # Corrected as Adam's moments are, or a short run would end with its initial weights.
        share = (1 - settings.ema_decay) / (1 - settings.ema_decay ** (step + 1))
        for name, average in self.ema.items():
            average.lerp_(self.weights[name].detach(), share)
        self.progress.step += 1
        self.progress.loss_sum += loss.item()

    @torch.no_grad()
    def _validate(self, epoch: int, weights: Weights) -> str:
        """Keep `weights` (if empty, the live ones) if they are the best yet; say how they did."""
        live = _cloned(self.weights)
        _assign(self.weights, weights)
        value, smooth = self.dev.of_student(self.student)
        if self.group.any(math.isnan(smooth)):
            raise ValueError(f"training diverged in epoch {epoch}; lower training.learning_rate")
        metric = [-2.0 if value is None else round(value, 6), smooth]
        # Rank 0's, so that rounding on another machine cannot split the decision.
        metric = self.group.broadcast(lambda: metric)
        order = -1 if is_too_coarse(self.dev) else 1
        if metric[::order] > self.progress.best_metric[::order]:
            self.progress.best_epoch, self.progress.best_metric = epoch, metric
            _assign(self.best, self.weights)
        _assign(self.weights, live)
        return describe(self.dev.measure, value)

    def _state(self) -> State:
        tensors = {f"{kind}/{n}": t for kind, group in self.saved.items() for n, t in group.items()}
        for name, weight in self.weights.items():
            for key, tensor in self.optimizer.state[weight].items():
                tensors[f"optimizer/{name}/{key}"] = tensor
        return State(tensors, asdict(self.progress))

    def _restore(self, state: State) -> None:
        for key, tensor in state.tensors.items():
            kind, name, *moment = key.split("/")
            if kind != "optimizer":
                self.saved[kind][name].detach().copy_(tensor)
                continue
            # The fused optimiser walks a weight and its moments as flat memory: strides must agree.
            weight = self.weights[name]
            like = torch.empty_like(weight if tensor.dim() else tensor, device=weight.device)
            self.optimizer.state[weight][moment[0]] = like.copy_(tensor)
        self.progress = Progress(**state.progress)
        if len(self.progress.best_metric) > 1:  # An older release may have measured otherwise.
            self.progress.best_metric = [-math.inf]
            self._validate(self.progress.best_epoch, self.best)


def _optimizer(weights: dict[str, nn.Parameter], recipe: Recipe) -> torch.optim.Optimizer:
    settings = recipe.training
    rate, decay = settings.learning_rate, settings.weight_decay
    # By the start of a weight's name.
    options: dict[tuple[str, ...], dict[str, float]] = {
        ("network.cnn",): {"lr": rate * settings.convolution_rate},
        ("network.rnn", "network.gates"): {},
        ("network.output",): {"lr": rate * RESIDUAL_RATE},
        ("gains", "shifts"): {"lr": recipe.vectors.learning_rate},
        ("affine",): {"weight_decay": 0.0},
    }
    groups = [
        {"params": members, **options[kind]}
        for kind in options
        if (members := [weight for name, weight in weights.items() if name.startswith(kind)])
    ]
    if settings.optimizer == "adadelta":
        return torch.optim.Adadelta(groups, rate, weight_decay=decay)
    return torch.optim.AdamW(groups, rate, weight_decay=decay, fused=True)


def _cloned(weights: Mapping[str, Tensor]) -> Weights:
    return {name: weight.detach().clone() for name, weight in weights.items()}


def _assign(targets: Mapping[str, Tensor], sources: Mapping[str, Tensor]) -> None:
    for name, source in sources.items():
        targets[name].detach().copy_(source.detach())


@contextmanager
def _deferred_interrupts() -> Iterator[threading.Event]:
    """Note Ctrl-C instead of raising in the middle of a step. A third one raises at once.

    Under torchrun one key press arrives twice: from the terminal, and from the launcher.
    """
    interrupted = threading.Event()
    presses = iter(range(2))

    def note(number: int, frame: object) -> None:
        if next(presses, None) is None:
            raise KeyboardInterrupt
        interrupted.set()

    is_main = threading.current_thread() is threading.main_thread()
    deferred = [
        number
        for number in signal.valid_signals()
        if is_main and signal.getsignal(number) is signal.default_int_handler
    ]
    for number in deferred:
        signal.signal(number, note)
    try:
        yield interrupted
    finally:
        for number in deferred:
            signal.signal(number, signal.default_int_handler)
