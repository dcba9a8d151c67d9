"""What the strategies work with: a source at one instant, the staged table, and the copy to be compared with it."""

from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing

from cdc_engine.changes import Rows
from cdc_engine.connector import Connector, Snapshot
from cdc_engine.sql import listed, quote
from cdc_engine.staging import reads, unheld
from cdc_engine.staging.compare import Coverage
from cdc_engine.staging.intake import Intake, Spool
from cdc_engine.staging.tables import StagedTable
from cdc_engine.subsets import Among, Subset
from cdc_engine.warehouse.adapter import Session

KEYS_AT_ONCE, MAX_KEYS = 5000, 100_000
"""Past the second, rows are picked from a read of the whole table, rather than asked for by key."""
INTEGERS = ("TINYINT", "SMALLINT", "INTEGER", "BIGINT", "UBIGINT")
PLAIN_TYPES = (*INTEGERS, "VARCHAR", "UUID")
"""Those whose values the source and the warehouse spell alike."""


Watch = Callable[[Iterator[Rows]], Generator[Rows, None, None]]
"""Stands between the source's rows and us, and may cut the read off."""


class Poll:
    def __init__(self, session: Session, snapshot: Snapshot, copy: StagedTable, watched: Watch) -> None:
        self.session, self.snapshot, self._watched = session, snapshot, watched
        self._intake = Intake(session, copy)

    @property
    def copy(self) -> StagedTable:
        return self._intake.table

    def fetch(self, subset: Subset | None, keep: str = "TRUE") -> None:
        """Add to the copy those of the subset's rows for which `keep` holds."""
        with closing(self._watched(self.snapshot.select(self.copy.schema, subset, None))) as chunks:
            for chunk in chunks:
                reads.add_chunk(self.session, self._intake, chunk, keep=keep)

    def fetch_keys(self, query: str) -> None:
        """Add the rows that have these keys, none of which the copy has yet."""
        key = listed(self.copy.key)
        keys, count = self.session.scratch(
            f"SELECT {key}, (row_number() OVER (ORDER BY {key}) - 1) // {KEYS_AT_ONCE} AS _cdc_turn FROM ({query})"
        )
        # The source knows nothing of a hash, and its literals of other types are not sure to match.
        named = [c for c in self.copy.key if c.type in PLAIN_TYPES and c.name not in self.copy.schema.concealed]
        if count and (count > MAX_KEYS or not named):
            self.fetch(None, f"({key}) IN (SELECT {key} FROM {keys})")
            return
        for turn in range(-(-count // KEYS_AT_ONCE)):
            these = f"FROM {keys} WHERE _cdc_turn = {turn}"
            found = {c.name: self.session.rows(f"SELECT DISTINCT {quote(c.name)} {these}") for c in named}
            subset = Among({name: [value for (value,) in rows] for name, rows in found.items()})
            # The source does not know a key by its stand-in.
            self.fetch(None if unheld.STAND_IN in repr(found) else subset, f"({key}) IN (SELECT {key} {these})")

    def survey(self, names: Sequence[str]) -> str:
        """A table of these columns of every row that the source has. The key is among them."""
        columns = [column for column in self.copy.columns if column.name in names]
        spool = Spool(self.session)
        with closing(self._watched(self.snapshot.select(self.copy.schema, None, [c.name for c in columns]))) as chunks:
            for chunk in chunks:
                spool.add(unheld.with_stand_ins(self.session, chunk.values))
                if chunk.misses and self.copy.schema.keeps_deleted:
                    reads.add_misses(self.session, self.copy, chunk.misses)
        if not spool:
            return f"(SELECT {listed(columns)} FROM {self.copy.live} LIMIT 0)"
        spool.flush()
        return spool.earlier or ""


class Strategy:
    """One read of one table. This base reads all of it."""

    coverage = Coverage()
    has_swept = True
    """Whether it looked at every key."""
    sweep_seconds: float | None = None
    """How long that took, if it can be told from the rest of the read, which may be of other tables too."""
    is_routine = False
    """Whether it is one of many like it, and so no news."""

    def probe(self, connector: Connector) -> None:
        """Called before the source's instant is fixed."""

    def read_some(self, poll: Poll) -> bool:
        """Fill the copy and set `coverage`, in an open transaction. False if all has to be read instead."""
        return False

    def resumed(self) -> "Strategy":
        """What takes its place if the copy already has rows from an earlier instant."""
        return self

    def conclude(self, poll: Poll) -> None:
        """Called in a transaction once the copy is filled, in either way."""


class Whole(Strategy):
    """Reads every row, but is compared with staging as another strategy would be."""

    def __init__(self, coverage: Coverage) -> None:
        self.coverage = coverage
