"""Compares a table bucket by bucket, so that only the buckets that differ travel. For `compare` and `verify`.

The source and the warehouse cannot hash a row alike, so each has a digest of its own for a bucket. Whenever
a bucket is read we learn a pair of them that stand for the same rows. While both sides still give that pair,
they are equal. A pair stays true whatever becomes of the read, and one that is lost only costs another read.
"""

import hashlib
import re
from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from cdc_engine.changes import NUMBER
from cdc_engine.polling.poll import INTEGERS, PLAIN_TYPES, Poll, Strategy, Whole
from cdc_engine.sql import exact, literal, quote, without_scale
from cdc_engine.staging import unheld
from cdc_engine.staging.compare import Coverage
from cdc_engine.staging.tables import StagedTable
from cdc_engine.subsets import HASH_DIGITS, RANGE_BITS, Buckets, Within
from cdc_engine.warehouse.adapter import Session

BUCKET_ROWS = 1 << RANGE_BITS
FEWEST_ROWS = 8 * BUCKET_ROWS


class Ranges(Strategy):
    """Without `staged`, the table is read whole, and its pairs are learned."""

    def __init__(self, staged: StagedTable | None, unwatched: str = "FALSE") -> None:
        self._staged, self.coverage = staged, Coverage(unwatched=unwatched)
        self._buckets: Buckets | None = None
        self._digests: pa.Table | None = None
        """The source's, of the buckets that are read."""

    def read_some(self, poll: Poll) -> bool:
        if not (self._staged and (buckets := self._ask_source(poll, self._staged)) and self._digests):
            return False
        with poll.session.expose(self._digests) as theirs:
            numbers = [number for (number,) in poll.session.rows(_differing(self._staged, buckets, theirs))]
        if None in numbers or 2 * len(numbers) > self._digests.num_rows:
            return False
        if numbers:
            poll.fetch(Within(buckets, numbers), _within(buckets, numbers))
        self._digests = self._digests.filter(pc.is_in(self._digests["bucket"], pa.array(numbers, pa.int64())))
        self.coverage = self.coverage._replace(scope=_within(buckets, numbers))
        return True

    def resumed(self) -> Strategy:
        return Whole(self.coverage)

    def conclude(self, poll: Poll) -> None:
        if not self._staged:
            self._ask_source(poll, poll.copy)
        if not (self._buckets and self._digests):
            return
        own = f"target = {literal(poll.copy.target)}"
        with poll.session.expose(self._digests) as theirs:
            read = f"bucket IN (SELECT bucket FROM {theirs})" if self.coverage.is_partial else "TRUE"
            poll.session.run(f"DELETE FROM _cdc.digests WHERE {own} AND {read}")
            poll.session.run(f"""
                INSERT INTO _cdc.digests SELECT {literal(poll.copy.target)}, bucket, {_pair(poll.copy, self._buckets)}
                FROM {theirs} AS t LEFT JOIN ({_ours(poll.copy, self._buckets)}) AS o USING (bucket)
            """)

    def _ask_source(self, poll: Poll, table: StagedTable) -> Buckets | None:
        if buckets := _choose(poll.session, table):
            names = [column.name for column in table.columns]
            self._buckets, self._digests = buckets, poll.snapshot.digests(table.schema, buckets, names)
        return buckets


def _choose(session: Session, table: StagedTable) -> Buckets | None:
    """Ranges keep recent rows together, and an index finds them. They need an integer that is dense enough."""
    columns = [column for column in table.key if column.type in PLAIN_TYPES]
    # A cascade can be replayed only over the whole table.
    if not (table.schema.key and columns) or table.schema.foreign_keys:
        return None
    if (rows := session.value(f"SELECT count(*) FROM {table.live}")) < FEWEST_ROWS:
        return None
    for ranges in (Buckets((column.name,)) for column in columns if column.type in INTEGERS):
        count = session.value(f"SELECT count(DISTINCT {_bucket(ranges)}) FROM {table.live}")
        if BUCKET_ROWS / 16 <= rows / max(count, 1) <= BUCKET_ROWS * 16:
            return ranges
    # The source would put such a key into another bucket than we do.
    if unheld.has_stand_ins(session, table):
        return None
    # Another modulus makes every pair useless, so it changes only when the table grows fourfold.
    return Buckets(tuple(column.name for column in columns), 4 ** (((rows // BUCKET_ROWS).bit_length() + 1) // 2))


def _bucket(buckets: Buckets) -> str:
    if not buckets.modulus:
        return f"CAST({quote(buckets.columns[0])} >> {RANGE_BITS} AS BIGINT)"
    text = f"concat_ws(',', {', '.join(map(quote, buckets.columns))})"
    return f"(CAST('0x' || left(sha256({text}), {HASH_DIGITS}) AS BIGINT) % {buckets.modulus})"


def _within(buckets: Buckets, numbers: Sequence[int]) -> str:
    return f"{_bucket(buckets)} IN (SELECT unnest(CAST({literal(str(list(numbers)))} AS BIGINT[])))"


def _ours(table: StagedTable, buckets: Buckets) -> str:
    values = []
    for declared, column in zip(table.schema.columns, table.columns, strict=True):
        # A copy may store such a number at another scale than staging does.
        plain = without_scale(f"CAST({quote(column.name)} AS VARCHAR)")
        text = plain if declared.type == NUMBER else f"CAST({quote(column.name)} AS VARCHAR)"
        # DuckDB's hash can miss changes to every eighth byte of a text, and to both halves of a wide number.
        is_weak = re.match(r"VARCHAR|JSON|BLOB|UUID|DECIMAL\((19|[23]\d)", column.type)
        values += [text, f"'1234' || {text}"] if is_weak else exact([column])
    # Hashed once more, since a hash of several values is too plain a mix of them to be summed.
    digest = f"sum(hash(hash({', '.join(values)})))"
    return f"SELECT {_bucket(buckets)} AS bucket, {digest} AS digest FROM {table.live} GROUP BY 1"


def _pair(table: StagedTable, buckets: Buckets) -> str:
    """Of the source's digest `t` and ours `o`. It holds only for one shape of the table."""
    shape = hashlib.sha256(repr((table.schema, buckets)).encode()).hexdigest()
    return f"md5(concat({literal(shape)}, t.digest, '/', o.digest))"


def _differing(staged: StagedTable, buckets: Buckets, theirs: str) -> str:
    return f"""
        SELECT bucket FROM (
            SELECT bucket, {_pair(staged, buckets)} AS pair
            FROM {theirs} AS t FULL JOIN ({_ours(staged, buckets)}) AS o USING (bucket)
        ) ANTI JOIN (FROM _cdc.digests WHERE target = {literal(staged.target)}) USING (bucket, pair) ORDER BY bucket
    """
