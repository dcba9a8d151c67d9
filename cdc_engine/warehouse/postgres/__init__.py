"""The PostgreSQL adapter."""

from cdc_engine.warehouse.postgres.server import PostgresWarehouse

__all__ = ["PostgresWarehouse"]
