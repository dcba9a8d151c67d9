"""Watches a run for `--http`. Requests are answered from memory, which background samplers keep fresh."""
