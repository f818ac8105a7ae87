"""Made-up texts with classes."""

import random

KEYS = ["man", "woman", "dog", "cat"]
FILLERS = ["guitar", "onion", "book", "train", "shop", "pasta", "playing", "reading", "open"]


def made_up(count, seed):
    """One word among others decides the class."""
    rng = random.Random(seed)
    labels = [KEYS[number % len(KEYS)] for number in range(count)]
    return [" ".join([*rng.sample(FILLERS, 4), label]) for label in labels], labels
