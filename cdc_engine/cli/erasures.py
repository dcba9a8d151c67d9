"""Prints what `prune` and `forget` would remove."""

from cdc_engine.cli.output import print_grid, visible
from cdc_engine.erasure.forget import Forgetting
from cdc_engine.erasure.prune import Pruning


def print_pruning(pruning: Pruning) -> None:
    print(f"These versions were over by {pruning['before']}, and go:\n")
    print_grid(["table", "versions"], ([name, f"{n:,}"] for name, n in pruning["versions"].items()), [False, True])
    print("\nCurrent rows stay. Queries about earlier times will be refused.")
    if pruning["dimensions"]:
        print(f"These dimensions keep their history as it stands: {', '.join(pruning['dimensions'])}.")
    if pruning["shortened"]:
        print(f"These read history tables, and are rebuilt without the versions: {', '.join(pruning['shortened'])}.")


def print_forgetting(forgetting: Forgetting) -> None:
    current, old = forgetting["current_rows"], forgetting["old_versions"]
    what = f"the values of {', '.join(forgetting['columns'])} in " * bool(forgetting["columns"])
    goes = [f"{what}{_counted(current, 'current row')} and {_counted(old, 'old version')} of {forgetting['table']}"]
    if forgetting["rejects"]:
        goes.append(f"the text of {_counted(forgetting['rejects'], 'reject')}")
    if forgetting["models"]:
        goes.append(f"what these models have of it: {', '.join(forgetting['models'])}")
    if forgetting["frozen"]:
        goes.append(f"all values from before the last prune in {', '.join(forgetting['frozen'])}")
    if forgetting["emptied"]:
        goes.append(f"all rows of {', '.join(forgetting['emptied'])}, unless they can be rebuilt by now")
    for title, lines in (("This goes:", goes), ("This stays:", forgetting["stays"])):
        print(title, *(f"  - {visible(line)}" for line in lines), sep="\n")
    if not (current or old or forgetting["columns"]):
        print("No staged row has this key. If it is spelt right, it is kept out all the same.")


def _counted(count: int, thing: str) -> str:
    return f"{count:,} {thing}{'s' * (count != 1)}"
