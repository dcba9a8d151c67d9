"""Benchmarks. Each checks its result against the source before its time counts."""
