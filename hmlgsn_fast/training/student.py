"""The network under training, with its sentences tokenised once and their word vectors at hand."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from hmlgsn_fast.data import Pair
from hmlgsn_fast.nn import HMLGSN
from hmlgsn_fast.text.lexicon import Lexicon, Tokens
from hmlgsn_fast.training.seeding import seed_of

ROWS_PER_PASS = 256


class Examples(NamedTuple):
    sentences: Tensor  # [pairs, 2], as the student indexes them
    labels: Tensor  # [pairs], from 0 to 1


class Student(nn.Module):
    """Encodes any of a fixed set of sentences, by index.

    Only the rows that those sentences use are held, so a table of millions of words costs nothing.
    """

    def __init__(
        self,
        network: HMLGSN,
        lexicon: Lexicon,
        texts: Iterable[str],
        *,
        tune_vectors: bool = False,
        device: torch.device | str = "cpu",
    ) -> None:
        super().__init__()
        self.network, self.training = network, network.training
        self.lexicon = lexicon
        self.device = torch.device(device)
        self._indices = {text: index for index, text in enumerate(dict.fromkeys(texts))}

        tokens = lexicon.tokenize(list(self._indices))
        self._ids, words = np.unique(tokens.ids, return_inverse=True)
        self._words = torch.from_numpy(words)
        self.lengths = torch.from_numpy(tokens.lengths)
        self._starts = self.lengths.cumsum(0) - self.lengths
        table = lexicon.lookup(Tokens(self._ids, np.array([len(self._ids)]), tokens.unseen))
        self._table = torch.from_numpy(table).to(device)
        self._is_known = torch.from_numpy(self._ids < lexicon.size)

        # A tuned row is exp(gain) * row + shift, so that weight decay pulls it to where it began.
        self.gains = nn.Parameter(self._table.new_zeros(len(table), 1)) if tune_vectors else None
        self.shifts = nn.Parameter(torch.zeros_like(self._table)) if tune_vectors else None
        self.affine: nn.Parameter | None = None
        self.to(device)
        self.generator = torch.Generator()
        self._dropout_generator = (
            self.generator if self.device.type == "cpu" else torch.Generator(self.device)
        )

    def seed(self, *keys: int) -> None:
        for generator in (self.generator, self._dropout_generator):
            generator.manual_seed(seed_of(*keys))

    def indices(self, texts: Iterable[str]) -> Tensor:
        return torch.tensor([self._indices[text] for text in texts], dtype=torch.int64)

    def examples(self, pairs: Sequence[Pair]) -> Examples:
        sentences = self.indices(text for pair in pairs for text in (pair.left, pair.right))
        labels = torch.tensor([pair.score for pair in pairs], dtype=torch.float32)
        return Examples(sentences.view(-1, 2), labels.to(self.device))

    def forward(self, sentences: Tensor) -> Tensor:
        """Sentence indices of any shape to their vectors."""
        ids, lengths, table = self._as_ids(sentences)
        self.network.training = False  # its own dropout would draw on the global generator
        if self.training and (kept := 1 - self.network.config.dropout) < 1:
            words = F.embedding(ids, table)
            mask = torch.empty_like(words).bernoulli_(kept, generator=self._dropout_generator)
            vectors = self.network.encode_packed(words * mask.div_(kept), lengths)
        else:
            vectors = self.network.encode_ids(ids, lengths, table)
        return vectors.unflatten(0, sentences.shape)

    def _as_ids(self, sentences: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Their words end to end as rows of a table, their lengths, and that table."""
        lengths = self.lengths[sentences.flatten()]
        offsets = self._starts[sentences.flatten()] - (lengths.cumsum(0) - lengths)
        words = self._words[torch.arange(int(lengths.sum())) + offsets.repeat_interleave(lengths)]
        if self.shifts is None:
            return words.to(self.device), lengths, self._table
        used, words = words.unique(return_inverse=True)
        return words.to(self.device), lengths, self._tuned_rows(used)

    def predict(self, distances: Tensor) -> Tensor:
        """What the loss compares with labels."""
        scores = self.network.similarity(distances)
        return scores if self.affine is None else self.affine[0] * scores + self.affine[1]

    @torch.no_grad()
    def vectors(self, sentences: Tensor) -> Tensor:
        """Without dropout."""
        self.eval()
        return torch.cat([self(rows) for rows in sentences.split(ROWS_PER_PASS)])

    def distances(self, examples: Examples) -> Tensor:
        """Without dropout."""
        passes = examples.sentences.split(ROWS_PER_PASS)
        return torch.cat([self.network.distance(*self.vectors(rows).unbind(1)) for rows in passes])

    def rescale(self, examples: Examples) -> None:
        """Learn an affine map from scores to labels too, starting from the best one.

        A model then need not unlearn anything just because new labels run higher or lower.
        """
        scores, labels = self.network.similarity(self.distances(examples)), examples.labels
        slope = ((scores - scores.mean()) * labels).mean() / scores.var(correction=0)
        slope = slope.nan_to_num(1.0, 1.0, 1.0).clamp(min=0.5)  # nearer must stay more similar
        self.affine = nn.Parameter(torch.stack([slope, labels.mean() - slope * scores.mean()]))

    def coverage(self) -> float:
        """The share of running words that the table knows."""
        return self.lexicon.coverage(self._ids[self._words.numpy()])

    @torch.no_grad()
    def tuned_lexicon(self) -> Lexicon:
        if self.shifts is None:
            return self.lexicon
        changed = self.shifts.any(dim=1).nonzero()[:, 0].cpu()
        if not len(changed):
            return self.lexicon
        rows = self._tuned_rows(changed).cpu().numpy()
        return self.lexicon.with_rows(self._ids[changed.numpy()], rows)

    def _tuned_rows(self, used: Tensor) -> Tensor:
        assert self.gains is not None
        assert self.shifts is not None
        is_known, used = self._is_known[used, None].to(self.device), used.to(self.device)
        rows = self._table[used]
        tuned = F.embedding(used, self.gains).exp() * rows + F.embedding(used, self.shifts)
        return torch.where(is_known, tuned, rows)  # an unseen word has no row to save a change in
