"""Measurements. `python -m benchmarks ROW...` takes them and rewrites their tables in docs/."""
