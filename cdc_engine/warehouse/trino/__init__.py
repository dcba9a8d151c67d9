"""The adapter for Trino on Iceberg.

Trino commits each statement by itself, so a transaction is made of Iceberg's snapshots: `state` says which snapshot of
each table is committed, readers are pinned to those, and whatever was written past them is rolled back.
"""

from cdc_engine.warehouse.trino.server import TrinoWarehouse

__all__ = ["TrinoWarehouse"]
