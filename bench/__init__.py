"""Benchmarks: `make bench` runs them all and writes the tables and the plots."""
