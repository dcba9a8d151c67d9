"""Prints a pipeline's status for a person."""

from collections.abc import Sequence
from typing import Any

from rich.filesize import decimal

from cdc_engine.cli.output import print_grid, visible
from cdc_engine.runtime.status import Entry, Status

_NUMBERS = ("lag_seconds", "rows", "rejects", "behind_bytes", "retained_bytes")


def print_status(status: Status) -> None:
    if not status["batch_id"]:
        print(
            "The first load is under way."
            if status["running"]
            else "Nothing is loaded yet. Run `cdc snapshot` or `cdc run`."
        )
        print(*_files(status), sep="\n", end="\n" * bool(status["files"]))
        return
    print(f"{'Running' if status['running'] else 'Not running'}. The latest batch is {status['batch_id']}.")
    _section("source", status["sources"], ["position", "lag_seconds", "behind_bytes", "retained_bytes"])
    _section("table", status["tables"], ["state", "capture", "position", "lag_seconds", "rows", "rejects"])
    _section("model", status["models"], ["kind", "state", "position", "lag_seconds", "rows", "rejects", "plan"])
    notes = [
        f"{entry['name']}: {entry['problem']}" for entry in status["sources"] + status["models"] if entry["problem"]
    ]
    notes += _files(status)
    warnings = (audit for audit in status["audits"] if audit["result"] == "warned")
    notes += (visible("{target}: audit warning: {problem}.".format(**audit)) for audit in warnings)
    if any(model["state"] == "held" for model in status["models"]):
        notes.append("A held model goes on once the source is corrected, or after `cdc accept MODEL`.")
    if not status["running"] and any(source["retained_bytes"] is not None for source in status["sources"]):
        notes.append("A source keeps its log until the next run. If none is planned, run `cdc teardown --yes`.")
    if notes:
        print("", *notes, sep="\n")


def _files(status: Status) -> list[str]:
    return [visible("{table}: {name} is {state}: {problem}. {remedy}".format(**file)) for file in status["files"]]


def _section(title: str, entries: Sequence[Entry], fields: Sequence[str]) -> None:
    if entries:
        print()
        header = [title, *(field.partition("_")[0] for field in fields)]
        rows = ([entry["name"], *(_cell(field, entry[field]) for field in fields)] for entry in entries)
        print_grid(header, rows, [False, *(field in _NUMBERS for field in fields)])


def _cell(field: str, value: Any) -> str:
    if value is None:
        return "-"
    if field.endswith("_bytes"):
        return decimal(value)
    if field.endswith("_seconds"):
        return f"{value:,.1f} s"
    return f"{value:,}" if field in _NUMBERS else str(value)
