"""Texts in, token vectors out: normalising, tokenisers and word vectors."""
