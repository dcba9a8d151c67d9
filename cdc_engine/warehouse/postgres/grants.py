"""Gives the roles in `grants` the star that exists. What is made later is granted as it is made."""

from collections.abc import Sequence

from cdc_engine.errors import ConfigError
from cdc_engine.sql import literal, quote
from cdc_engine.warehouse.postgres.catalog import MADE
from cdc_engine.warehouse.postgres.connection import Connection


def unknown(connection: Connection, readers: Sequence[str]) -> dict[str, ConfigError]:
    roles = {name for (name,) in connection.rows("SELECT rolname FROM pg_roles")}
    remedy = "Create it, or correct `grants`."
    return {
        role: ConfigError(f"`grants` names {role}, and the warehouse has no such role.", remedy)
        for role in readers
        if role not in roles
    }


def apply(connection: Connection, star: str, readers: Sequence[str]) -> None:
    """Only what we granted is ever revoked, so the roles are remembered."""
    for error in unknown(connection, readers).values():
        raise error
    before = {name for (name,) in connection.rows("SELECT role FROM _cdc.readers JOIN pg_roles ON rolname = role")}
    script = ["DELETE FROM _cdc.readers", *(f"INSERT INTO _cdc.readers VALUES ({literal(role)})" for role in readers)]
    ((tables,),) = connection.rows(f"""
        SELECT string_agg(relation::text, ', ') FROM {MADE} JOIN pg_class ON oid = relation
        WHERE relnamespace = to_regnamespace({literal(quote(star))})
    """)
    for right in (f"SELECT ON {tables}", f"USAGE ON SCHEMA {quote(star)}") if tables else ():
        script += [f"REVOKE {right} FROM {quote(role)}" for role in before - set(readers)]
        script += [f"GRANT {right} TO {quote(role)}" for role in readers]
    connection.execute("; ".join(script))
