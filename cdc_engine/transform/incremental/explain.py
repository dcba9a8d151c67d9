"""Says in words how a model is kept up to date, from a dry run of the incremental algorithms."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from cdc_engine.transform.compiler.expressions import Unsupported
from cdc_engine.transform.compiler.inputs import Input
from cdc_engine.transform.compiler.model import Model
from cdc_engine.transform.compiler.relations import Expressions, Relation, Scan
from cdc_engine.transform.incremental.keys import affected_keys, rows_for
from cdc_engine.transform.incremental.steps import Ask, Steps


@dataclass
class Reach:
    """What a change to one input leads to."""

    everything: bool = False
    read_whole: dict[str, Input] = field(default_factory=dict)
    lookups: list[tuple[Input, Expressions]] = field(default_factory=list)


def _reach(model: Model, plan: Relation, changed: Input) -> Reach:
    steps = _DryRun(changed)
    if ask := affected_keys(steps, model, plan):
        rows_for(steps, model, plan, ask)
    return steps.reach


def lookups(model: Model, plan: Relation) -> list[tuple[Input, Expressions]]:
    """The values by which the plan picks rows of its inputs."""
    return [lookup for changed in model.select.inputs for lookup in _reach(model, plan, changed).lookups]


def explain(model: Model) -> str:
    kind, select = model.spec.kind, model.select
    if kind in ("calendar", "view"):
        return "covers the years of its facts" if kind == "calendar" else "inlined where it is used"
    if model.spec.every:
        return f"recomputed every {model.spec.every}"
    if isinstance(select.plan, Unsupported):
        how = "recomputed at each change time" if kind == "dimension" else "recomputed and merged"
        return f"{how}, because it {select.plan}"
    notes = [f"incremental by {', '.join(part.name for part in model.key)}"]
    read_whole: dict[str, None] = {}
    for input_ in select.inputs:
        found = _reach(model, select.plan, input_)
        if kind == "dimension" and not input_.has_timeline:
            notes.append(f"rebuilt when {input_.name} changes, as that has no timeline")
        elif found.everything:
            notes.append(f"recomputed when {input_.name} changes, as no equality ties its rows to the key")
        else:
            read_whole |= {name: None for name, read in found.read_whole.items() if read.staged or read.model}
    return "; ".join(notes + [f"reads all of {name}" for name in read_whole])


class _DryRun(Steps):
    def __init__(self, changed: Input) -> None:
        self.reach = Reach()
        self.timeline = _OneChange(changed, self.reach)

    def store(self, query: str) -> tuple[str, int]:
        return "", 1

    def reads_whole(self, input_: Input, ask: Ask) -> None:
        self.reach.read_whole[input_.name] = input_

    def touches_everything(self) -> None:
        self.reach.everything = True

    def _never_null(self, table: str, values: list[str]) -> Sequence[bool]:
        return [False] * len(values)


@dataclass(frozen=True)
class _OneChange:
    changed: Input
    reach: Reach

    def has_changed(self, input_: Input) -> bool:
        return input_ is self.changed

    def changes(self, scan: Scan) -> str:
        return ""

    def rows(self, scan: Scan, ask: Ask) -> str:
        self.reach.lookups.append((scan.input, ask.expressions))
        return ""
