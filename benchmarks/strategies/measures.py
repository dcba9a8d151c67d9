"""What is measured, by the names and units that the figures carry."""

from typing import NamedTuple


class Measure(NamedTuple):
    name: str
    unit: str


# Of a backlog, at {"rows": …, "changed": …}.
THROUGHPUT = Measure("throughput", "changes/s")
CATCH_UP = Measure("catch-up time", "s")
SOURCE_CPU = Measure("source CPU", "s")
BYTES_READ = Measure("read from source", "MB")
MEMORY = Measure("peak memory", "MB")
# Of a running replicator, at {"rows": …, "load": LIVE}.
LIVE = "live"
LATENCY_P50 = Measure("latency p50", "s")
LATENCY_P99 = Measure("latency p99", "s")
LOSS = Measure("application throughput lost", "%")
# Of both.
VERSIONS_SEEN = Measure("intermediate versions seen", "%")
DELETES_SEEN = Measure("deletes seen", "%")
