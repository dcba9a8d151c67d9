"""Prints what `diff` found."""

from collections.abc import Mapping
from datetime import datetime
from typing import Any
from zoneinfo import ZoneInfo

import pyarrow as pa

from cdc_engine.cli import records
from cdc_engine.cli.output import print_grid, visible
from cdc_engine.explain.diff import Diff

_SIGNS = {"added": "+", "removed": "-", "changed": "~"}


def print_diff(found: Diff, timezone: str) -> None:
    period = f"from {_moment(found.start, timezone)} to {_moment(found.end, timezone)}"
    counts = {"changed": found.changed, "added": found.added, "removed": found.removed}
    verdict = ", ".join(f"{number:,} {word}" for word, number in counts.items() if number) or "no difference"
    print(visible(f"Rows of {found.subject}, {period}: {verdict}."))
    if not found.equal:
        _print_rows(found, timezone)
        records.print_rest(sum(counts.values()), sum(found.rows["copies"].to_pylist()))
        tables = ", ".join(f"{number:,} in {table}" for table, number in found.sources.items()) or "none"
        print("", visible(f"Source changes behind them: {tables}."), sep="\n")
        _print_changes(found.changes, timezone)
    records.print_rest(sum(found.sources.values()), len(found.changes), found.notes)


def print_diff_json(found: Diff, timezone: str) -> None:
    fields = {"subject": found.subject, "from": found.start, "to": found.end, "equal": found.equal}
    fields |= {name: getattr(found, name) for name in ("key", "added", "removed", "changed", "sources", "notes")}
    old, new = (records.objects(_side(found, name), timezone) for name in ("old", "new"))
    rows = (
        f'{{"change": "{change}", "copies": {copies}, "old": {"null" if change == "added" else before}, '
        f'"new": {"null" if change == "removed" else after}}}'
        for change, copies, before, after in zip(
            found.rows[0].to_pylist(), found.rows[1].to_pylist(), old, new, strict=True
        )
    )
    records.print_document(fields, rows=rows, changes=records.objects(found.changes, timezone, ("key", "old", "new")))


def _moment(moment: Mapping[str, Any], timezone: str) -> str:
    time = datetime.fromisoformat(moment["valid_time"] or moment["recorded_at"]).astimezone(ZoneInfo(timezone))
    text = time.replace(tzinfo=None).isoformat(" ", "seconds")
    return f"valid time {text}" if moment["valid_time"] else f"batch {moment['batch_id']} ({text})"


def _side(found: Diff, name: str) -> pa.Table:
    return pa.Table.from_struct_array(found.rows[name].combine_chunks())


def _print_rows(found: Diff, timezone: str) -> None:
    if not found.rows:
        return

    def cell(change: str, old: str | None, new: str | None) -> str:
        before, after = ("NULL" if text is None else text for text in (old, new))
        if change != "changed":
            return after if change == "added" else before
        return after if old == new else f"{before} -> {after}"

    old, new = (records.texts(_side(found, name), timezone) for name in ("old", "new"))
    lines = [
        [
            _SIGNS[change] + f"{copies}" * (copies > 1),
            *map(cell, [change] * len(after), before.values(), after.values()),
        ]
        for change, copies, before, after in zip(
            found.rows[0].to_pylist(), found.rows[1].to_pylist(), old, new, strict=True
        )
    ]
    print()
    print_grid(["", *new[0]], lines, [False] * len(lines[0]))


def _print_changes(changes: pa.Table, timezone: str) -> None:
    lines = []
    for change in records.texts(changes, timezone):
        key, old, new = (records.values(change[name]) for name in ("key", "old", "new"))
        what = records.pairs(new or old, without=key)
        if old and new:
            moved = (name for name in new if old[name] != new[name])
            what = ", ".join(f"{name}: {records.shown(old[name])} -> {records.shown(new[name])}" for name in moved)
        elif change["change"] == "correction":
            what = f"{'was there after all' if new else 'was not there'}: {what}"
        when = (change[name] or "" for name in ("valid_time", "batch_id", "position"))
        lines.append([change["table"] or "", records.pairs(key), change["change"] or "", *when, what])
    if lines:
        print()
        header = ["table", "key", "change", "valid time", "batch", "position", "values"]
        print_grid(header, lines, [name == "batch" for name in header])
