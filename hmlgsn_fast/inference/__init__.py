"""Texts to vectors and scores, search, explanation and ONNX export."""
