"""Says what was made, and what to run next."""

import shlex
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from cdc_engine.init.draft import some
from cdc_engine.init.render import printable
from cdc_engine.init.start import Started


def report(started: Started) -> str:
    return "\n".join(map(printable, _lines(started)))


def _lines(started: Started) -> Iterator[str]:
    folder = started.config.parent
    selects = [path for path in started.files if path.parent == folder / "models"]
    others = [str(path) for path in started.files if path not in selects]
    yield f"Wrote {', '.join(others)}" + (f" and {len(selects)} in {folder / 'models'}/." if selects else ".")
    yield ""
    captures = Counter(started.tables.values())
    yield f"Tables:      {', '.join(f'{number} by {capture}' for capture, number in captures.items())}"
    for title, kinds in (("Facts:", ("fact",)), ("Dimensions:", ("dimension", "calendar"))):
        if names := [name for name, kind in started.models.items() if kind in kinds]:
            yield f"{title:<13}{some(names, 12)}"
    if started.hidden:
        yield f"Hidden:      {', '.join(started.hidden)}"
        yield "             Secrets are told by their names alone, so look for others before the first run."
    for note in started.notes:
        yield from ("", f"Note: {note}")
    option = "" if started.config == Path("cdc.yaml") else f" -c {shlex.quote(str(started.config))}"
    facts = [name for name, kind in started.models.items() if kind == "fact"]
    sample = next((f"star.{name}" for name in (*facts, *started.models)), None)
    yield from ("", "Next:", f"  cdc check{option}", f"  cdc run --once{option}")
    yield f'  cdc query "select * from {sample} limit 10"{option}' if sample else f"  cdc status{option}"
