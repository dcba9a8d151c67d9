"""Rewrites a statement of the working dialect into standard SQL, for the engines that lack DuckDB's shorthands.

`names` spells out what DuckDB infers, `clauses` and `using` replace the clauses that only it has, and
`templates` lets statements that differ only in their values share one translation.
"""
