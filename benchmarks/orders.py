"""The table that most workloads use, on PostgreSQL."""

ORDERS = """
    create table orders (id bigint primary key, customer_id int, status text, amount numeric(12, 2), qty int,
        note text, created_at timestamptz, updated_at timestamptz)
"""
NEW_ORDERS = """
    insert into orders select id, random() * 100000, 'new', random() * 1000, random() * 10, md5(id::text),
        clock_timestamp(), clock_timestamp()
    from generate_series({first}, {last}) id
"""
CHECKED = (
    *("id", "customer_id", "status", "amount", "qty", "note"),
    *("created_at at time zone 'UTC'", "updated_at at time zone 'UTC'"),
)


def filled(rows: int) -> str:
    return f"drop table if exists orders; {ORDERS}; select setseed(0.5); {NEW_ORDERS.format(first=1, last=rows)}"
