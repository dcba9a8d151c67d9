"""Parses the working dialect, leaving each call as it is written."""

from typing import Any

from sqlglot import exp
from sqlglot.dialects.duckdb import DuckDB
from sqlglot.errors import SqlglotError
from sqlglot.parsers.duckdb import DuckDBParser

from cdc_engine.errors import QueryError

_PARSED = ("CAST", "TRY_CAST", "TRY", "EXTRACT", "TRIM", "SUBSTRING", "POSITION", "COLUMNS", "UNNEST", "ARRAY")
"""The rest stay calls as written, since sqlglot's idea of a function is not always DuckDB's."""


class _Dialect(DuckDB):
    def to_json_path(self, path: Any) -> Any:
        return path


class _Parser(DuckDBParser):
    FUNCTIONS = {name: build for name, build in DuckDBParser.FUNCTIONS.items() if name in _PARSED}  # noqa: RUF012
    FUNCTION_PARSERS = {name: parse for name, parse in DuckDBParser.FUNCTION_PARSERS.items() if name in _PARSED}  # noqa: RUF012
    LAMBDAS = {}  # noqa: RUF012

    def _parse_extract(self) -> exp.Extract:
        part = self._parse_var_or_string(upper=True)
        self._match_texts(("FROM", ","))
        return exp.Extract(this=part, expression=self._parse_bitwise())


def parse(text: str) -> list[exp.Expr]:
    dialect = _Dialect()
    try:
        trees = _Parser(dialect=dialect).parse(dialect.tokenize(text), text)
    except (SqlglotError, RecursionError):
        raise QueryError("the SQL has syntax that works only on DuckDB", "Write it in standard SQL.") from None
    return [tree for tree in trees if tree and not isinstance(tree, exp.Semicolon)]
