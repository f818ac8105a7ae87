"""GPU benchmarks: `python -m bench.gpu`."""
