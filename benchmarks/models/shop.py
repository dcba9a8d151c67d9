"""A small star that needs no generator: a fact over a join, with a dimension and a mart."""

from collections.abc import Callable

from benchmarks.harness import Bench, Failed
from cdc_engine import Pipeline

FACT = "fact_lines"
MODELS = {
    "dim_customer": {
        "kind": "dimension",
        "key": "customer_id",
        "sql": "select id as customer_id, city from shop.customers",
    },
    FACT: {
        "kind": "fact",
        "key": "id",
        "dimensions": {"customer_key": {"dimension": "dim_customer", "by": "customer_id"}},
        "sql": """select l.id, order_id, customer_id, ordered_on, store, quantity, quantity * price as revenue
                  from shop.lines l join shop.orders o on o.id = order_id""",
    },
    "daily_sales": {
        "kind": "table",
        "key": ["ordered_on", "store"],
        "sql": f"select ordered_on, store, count(*) as lines, sum(revenue) as revenue from star.{FACT} group by all",
    },
}
_JOINED = "from lines l join orders o on o.id = order_id"
_QUESTIONS = {
    f"select count(*) as a, sum(id * quantity) as b, sum(revenue) as c from star.{FACT}": (
        "select count(*), sum(id * quantity), sum(quantity * price) from lines"
    ),
    "select ordered_on, sum(lines) as a, sum(revenue) as b from star.daily_sales group by 1": (
        f"select ordered_on, count(*), sum(quantity * price) {_JOINED} group by 1"
    ),
}


def load(bench: Bench, lines: int) -> None:
    """Fills the source, and builds the star."""
    orders, customers = lines // 4 + 1, lines // 40 + 1
    bench.sql(f"""
        create table customers as select id, 'City ' || id % 100 as city from generate_series(0, {customers}) id;
        create table orders as
        select id, abs(hashint4(id) % {customers}) as customer_id, id % 20 as store,
            date '2020-01-01' + (id * 1000::bigint / {orders})::int as ordered_on
        from generate_series(0, {orders}) id;
        create table lines as
        select id::bigint, id / 4 as order_id, 1 + id % 7 as quantity, (id % 9999 / 100.0 + 1)::numeric(12, 2) as price
        from generate_series(1, {lines}) id;
        alter table customers add primary key (id);
        alter table orders add primary key (id);
        alter table lines add primary key (id)
    """)
    bench.sql("vacuum analyze")
    bench.project(MODELS)
    bench.cdc("snapshot")


def checker(bench: Bench) -> Callable[[], None]:
    """Checks the star against the source as it is now, which is asked only once."""
    expected = {question: sorted(bench.sql(in_source)) for question, in_source in _QUESTIONS.items()}

    def check() -> None:
        for question, rows in expected.items():
            found = Pipeline.from_file(bench.folder).query(question).to_pylist()
            if sorted(tuple(row.values()) for row in found) != rows:
                raise Failed(f"The result is wrong, so there is no figure: {question}")

    return check
