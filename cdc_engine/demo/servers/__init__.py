"""Throwaway database servers on free loopback ports, for the demo, the tests and the benchmarks."""

from cdc_engine.demo.servers.mysql import MariaDB, MySQL, MySQLFamily
from cdc_engine.demo.servers.postgres import Postgres
from cdc_engine.demo.servers.trino import Trino
from cdc_engine.demo.servers.workload import Sysbench, sysbench

__all__ = ["MariaDB", "MySQL", "MySQLFamily", "Postgres", "Sysbench", "Trino", "sysbench"]
