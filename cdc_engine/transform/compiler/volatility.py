"""Finds SQL whose answer can change while its input tables do not."""

from sqlglot import exp

from cdc_engine.transform.compiler.parse import render

_NODES = (
    exp.CurrentDate,
    exp.CurrentDatetime,
    exp.CurrentTime,
    exp.CurrentTimestamp,
    exp.Localtime,
    exp.Localtimestamp,
    exp.NextValueFor,
    exp.Rand,
    exp.Randn,
    exp.TableSample,
    exp.UtcDate,
    exp.UtcTime,
    exp.UtcTimestamp,
    exp.Uuid,
)
_FUNCTIONS = {
    *("ago", "now", "today", "current_localtime", "current_localtimestamp", "get_current_time"),
    *("get_current_timestamp", "transaction_timestamp", "pg_conf_load_time", "pg_postmaster_start_time"),
    *("random", "gen_random_uuid", "uuidv4", "uuidv7", "nextval", "currval", "setval", "setseed"),
    *("txid_current", "current_transaction_id", "current_query_id", "current_connection_id"),
}
_GENERATORS = (exp.GenerateSeries, exp.Unnest, exp.Explode)


def volatile_part(tree: exp.Expr) -> str | None:
    """The first part that depends on the clock, on chance or on something outside the warehouse."""
    for node in tree.walk():
        if isinstance(node, _NODES) or _is_volatile_call(node) or _reads_outside(node):
            return render(node).strip()
    return None


def _is_volatile_call(node: exp.Expr) -> bool:
    if not isinstance(node, exp.Anonymous):
        return False
    name = node.name.lower()
    return name in _FUNCTIONS or (name == "age" and len(node.expressions) == 1)


def _reads_outside(node: exp.Expr) -> bool:
    if not isinstance(node, exp.Table) or not isinstance(node.this, exp.Func):
        return False
    return not isinstance(node.this, _GENERATORS) and node.this.name.lower() not in ("json_each", "json_tree")
