"""One seeded workload through every capture strategy: speed, latency, cost to the source, memory and fidelity."""

from benchmarks.strategies.plots import plot
from benchmarks.strategies.trials import strategies

__all__ = ["plot", "strategies"]
