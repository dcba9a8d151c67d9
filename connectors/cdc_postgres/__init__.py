"""PostgreSQL as a source: logical replication with pgoutput, and COPY for full reads."""

from cdc_postgres.connector import PostgresConnector

__all__ = ["PostgresConnector"]
