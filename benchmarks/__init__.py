"""Benchmarks against the peers. Run `python -m benchmarks --help` in the repository."""
