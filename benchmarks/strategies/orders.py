"""The table, in SQL that PostgreSQL, MySQL and DuckDB all take.

A row's values follow from its id and its version, so the workload's record need hold only those two.
"""

DAYS, OPEN_DAYS = 120, 30
"""Orders are spread evenly over the first, and only those of the second still change."""

TABLE = """
    create table orders (id bigint not null, version bigint, customer_id int, status varchar(10), amount decimal(12, 2),
        note varchar(32), created_at {time}, updated_at {time})
"""
FILE_TYPES = {
    "id": "bigint",
    "version": "bigint",
    "customer_id": "integer",
    "amount": "decimal(12,2)",
    "created_at": "timestamptz",
    "updated_at": "timestamptz",
}
NOW = "current_timestamp(6)"


def changing(key: int | str, version: int | str) -> dict[str, str]:
    """What an update sets, apart from its time."""
    return {
        "version": str(version),
        "status": f"case {version} % 3 when 0 then 'new' when 1 then 'paid' else 'shipped' end",
        "amount": f"({key} * 31 + {version} * 17) % 100000 * 0.01",
    }


def values(key: int | str, version: int | str) -> dict[str, str]:
    """All but the two times."""
    return {"id": str(key), "customer_id": f"{key} % 9973", "note": f"md5(concat({key}))", **changing(key, version)}


INSERT = f"insert into orders ({', '.join(values('id', 0))}, created_at, updated_at)"


def row(key: int | str, version: int, time: str = NOW) -> str:
    """In the order of `INSERT`."""
    return ", ".join([*values(key, version).values(), time, time])
