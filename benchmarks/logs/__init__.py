"""Races to drain a backlog from a log: `cdc run --once` against other readers of the same log."""
