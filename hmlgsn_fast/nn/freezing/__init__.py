"""`freeze`: a copy of a model for inference, whose layers hold weights that were packed once."""
