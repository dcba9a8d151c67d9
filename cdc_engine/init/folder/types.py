"""Chooses types, and proves them by reading the files as a run would. No value may become a reject."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from cdc_engine.changes import Column
from cdc_engine.config.files import FileOptions
from cdc_engine.extracts import Ambiguous, Folder, Habits, Layout, Listed
from cdc_engine.init import meanings
from cdc_engine.init.draft import Table
from cdc_engine.init.folder.profile import Profile

_MOST = 0.75


def choose(table: Table, folder: Folder, files: Sequence[Listed], layout: Layout, profile: Profile) -> dict[str, str]:
    """The types of the columns that are not text. It adds the options and the comments that go with them."""
    spellings = {name: profile.spellings[name] for name in profile.common if name not in profile.binary}
    types = {name: type_ for name, own in spellings.items() if (type_ := own.suggested(name))}
    types = {name: type_ for name, type_ in types.items() if not meanings.is_secret(name, type_.upper())}
    # `null_values` holds for all columns, and NA may be a country.
    in_text = {word for name, own in profile.spellings.items() if name not in types for word in own.nulls}
    nulls = {word for name in types for word in spellings[name].nulls} - (in_text - {"NULL", "\\N"})
    doubts = {name: "it has words for no value; see `null_values`" for name in types if spellings[name].nulls - nulls}
    types = {name: type_ for name, type_ in types.items() if name not in doubts}
    options: dict[str, Any] = {"null_values": sorted(nulls)} if nulls else {}

    trial = _Trial(folder, layout, dict(zip(files, profile.rejects, strict=True)))
    if faults := trial.faults(types, options):
        # One file may show what another leaves open.
        separators = sorted({mark for name in types for mark in spellings[name].separators})
        if any(isinstance(fault, Ambiguous) for fault in faults.values()) and (told := trial.told(separators)):
            options |= told
            faults = trial.faults(types, options)
        while faults:
            doubts |= _unborne(trial, next(iter(faults)), types, options)
            types = {name: type_ for name, type_ in types.items() if name not in doubts}
            faults = trial.faults(types, options)
    table.options |= options
    for name, own in spellings.items():
        if name not in types and name not in doubts and (nearly := own.suggested(name, _MOST)):
            doubts[name] = f"as {nearly}, some of its values would be rejected or lose a leading zero"
    shown = {name: doubt for name, doubt in doubts.items() if not meanings.is_secret(name)}
    table.comments += [f"{name} stays text: {doubt}." for name, doubt in shown.items()]
    return types


def declared(types: Mapping[str, str]) -> dict[str, str]:
    """As the engine spells them."""
    return FileOptions(columns=dict(types)).columns


def _unborne(trial: "_Trial", file: Listed, types: Mapping[str, str], options: Mapping[str, Any]) -> dict[str, str]:
    """The columns whose types a file does not bear out, and why."""
    borne, doubts = dict[str, str](), dict[str, str]()
    # Twice, since a later column may settle what is ambiguous in an earlier one.
    for name, type_ in [*types.items()] * 2:
        if name in borne or not (faults := trial.faults(borne | {name: type_}, options, [file])):
            borne[name] = type_
        elif ambiguity := faults[file]:
            doubts[name] = f"{file.name} can be read in two ways. To make it {type_}: {ambiguity.remedy.rstrip('.')}"
        else:
            doubts[name] = f"as {type_}, some of its values in {file.name} would be rejected"
    return {name: doubt for name, doubt in doubts.items() if name not in borne} or dict.fromkeys(types, "it is unclear")


class _Trial:
    def __init__(self, folder: Folder, layout: Layout, rejects: Mapping[Listed, int]) -> None:
        self._folder, self._layout, self._rejects = folder, layout, rejects
        self._habits: list[Habits] = []

    def faults(
        self, types: Mapping[str, str], options: Mapping[str, Any], files: Sequence[Listed] = ()
    ) -> dict[Listed, Ambiguous | None]:
        """The files that would be held, or have more rejects than as text."""
        columns = tuple(Column(name, type_) for name, type_ in declared(types).items())
        settings: dict[str, Any] = {k: tuple(v) if isinstance(v, list) else v for k, v in options.items()}
        faults: dict[Listed, Ambiguous | None] = {}
        for file in (files or self._rejects) if types else ():
            try:
                with self._folder.open(file, replace(self._layout, columns=columns, **settings)) as extract:
                    if sum(chunk.rejects.num_rows for chunk in extract.chunks()) > self._rejects[file]:
                        faults[file] = None
                    self._habits.append(extract.habits)
            except Ambiguous as ambiguity:
                faults[file] = ambiguity
        return faults

    def told(self, separators: Sequence[str]) -> dict[str, Any]:
        """The options on which the files that could be read agree."""
        points, days = ({habits[n] for habits in self._habits} - {None} for n in (0, 1))
        options: dict[str, Any] = {"decimal": "." if True in points else ","} if len(points) == 1 else {}
        if len(days) == 1 and separators:
            order = ("%d", "%m", "%Y") if True in days else ("%m", "%d", "%Y")
            options["date_format"] = [mark.join(order) for mark in separators]
        return options
