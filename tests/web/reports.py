"""Reports made by hand, for states that are slow to bring about, and the real server for them."""

from contextlib import closing, contextmanager
from dataclasses import replace

from cdc_engine.web.address import listen
from cdc_engine.web.report import Audit, Model, Problem, Report, Source, Table
from cdc_engine.web.server import serve
from cdc_engine.web.site import Site


def table(name, **fields):
    return replace(Table(name, name.partition(".")[0], "log", "live", 0.2, 1200, 0, 0, None, 0.0, 9, 8, 1), **fields)


def model(name, *inputs, **fields):
    return replace(Model(name, "table", "current", 0.0, 30, 0, list(inputs)), **fields)


def report(**fields):
    source = Source("shop", "database", "running", 0.2, 100, 16_000_000, 0)
    plain = Report("acme", "DuckDB", 7, 1.0, [], [source], [table("shop.t")], [model("star.m", "shop.t")], [])
    return replace(plain, **fields)


def troubled():
    """200 tables, with something of everything."""
    tables = [table(f"shop.table_{number:03}", rate=number % 7) for number in range(197)]
    tables += [
        table("shop.invoice_lines_with_a_name_that_goes_on_and_on_and_on_and_on", state="loading", progress=0.42),
        table("shop.zones", state="stale", rejects=12),
        table("erp.products", capture="file", held_files=2, lag=90_000),
    ]
    models = [model(f"star.dim_{number}", f"shop.table_{number:03}", kind="dimension") for number in range(14)]
    models += [
        model("star.fact_sales", "shop.table_150", "star.dim_1", "star.dim_13", kind="fact", state="held", lag=400),
        model("star.stock", "erp.products", "star.fact_sales", state="failed"),
    ]
    return report(
        sources=[*report().sources, Source("erp", "folder", "stuck", None, None, None, 9)],
        problems=[Problem("source_away", "erp", "Source erp has been failing for 3 min.")],
        tables=tables,
        models=models,
        audits=[
            Audit("star.fact_sales", "2024-03-01", "sum(amount)", -0.35, 0.1, "held"),
            Audit("erp.products", "2024-03-02", "rows", float("inf"), 0.2, "warned"),
        ],
    )


@contextmanager
def showing(shown, address=0):
    """Yields the listener."""
    site = Site(lambda: shown, lambda: shown.problems)
    with closing(listen(address)) as listener, site.recording(), serve(listener, site.answer):
        yield listener


def port_of(listener):
    return listener.socket.getsockname()[1]
