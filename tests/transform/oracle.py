"""What the star must hold, from plain tables, each model's own SELECT and plain Python. It uses none of the engine."""

from collections import defaultdict
from datetime import UTC, date, datetime, timedelta
from itertools import count, groupby

import duckdb

from tests.support.rig import tuples
from tests.transform.random_changes import SOURCES

BEGINNING = datetime(1900, 1, 1, tzinfo=UTC)
UNKNOWN = -1


class Oracle:
    def __init__(self):
        self._db = duckdb.connect(config={"threads": 1})
        self._db.execute("SET TimeZone = 'UTC'; CREATE SCHEMA star; SET search_path = 'star'")
        self._models, self._columns, self._loaded = {}, {}, {}
        self._timelines = {source: [] for source in SOURCES}
        for source, schemas in SOURCES.items():
            self._db.execute(f"CREATE SCHEMA {source}; CREATE SCHEMA {source}_history")
            for schema in schemas:
                columns = ", ".join(f"{column.name} {column.type}" for column in schema.columns)
                times = "_valid_from TIMESTAMPTZ, _valid_to TIMESTAMPTZ"
                self._db.execute(f"CREATE TABLE {source}.{schema.name} ({columns})")
                self._db.execute(f"CREATE TABLE {source}_history.{schema.name} ({columns}, {times})")

    def close(self):
        self._db.close()

    def accepts(self, model):
        """Adds the model if it binds and has a few rows. Most random SQL has none, and would test nothing."""
        spec, name = model.spec, model.name
        try:
            self._columns[name] = self._db.sql(spec["sql"]).columns
        except (duckdb.BinderException, duckdb.NotImplementedException):
            return False
        stored = ["*", *(f"0::BIGINT AS {role}" for role in spec.get("dimensions", ()))]
        if spec["kind"] == "dimension":
            stored = [f"0::BIGINT AS {name}_key", "*", *(f"{c} AS previous_{c}" for c in spec["previous"])]
            stored += ["now() AS valid_from, now() AS valid_to, TRUE is_current, TRUE is_deleted, TRUE is_inferred"]
        if spec["kind"] == "view":
            self._db.execute(f"CREATE VIEW {name} AS {spec['sql']}")
        else:
            self._db.execute(f"CREATE TABLE {name} AS SELECT {', '.join(stored)} FROM ({spec['sql']}) LIMIT 0")
        self._models[name] = model
        if len(self._compute(name)[0]) >= (4 if spec["kind"] == "dimension" else 3):
            return True
        self._db.execute(f"DROP {'VIEW' if spec['kind'] == 'view' else 'TABLE'} {name}")
        del self._models[name]
        self._loaded.pop(name, None)
        return False

    def learn(self, source, micros, state):
        """The source's tables after a transaction, or with `micros` None at the first load."""
        time = BEGINNING if micros is None else datetime.fromtimestamp(micros // 1_000_000, UTC)
        self._timelines[source].append((time, state))
        if micros is None and all(self._timelines.values()):
            numbers = count(1)
            self.expected(lambda *_: next(numbers))

    def expected(self, surrogate):
        """Each model's rows and its rejected rows. `surrogate` gives the key of (dimension, member, valid_from)."""
        self._write_histories()
        self._go_to(datetime.max.replace(tzinfo=UTC))
        self._surrogate, self._versions, self._placeholders = surrogate, {}, defaultdict(set)
        rows, rejects = {}, {}
        stars = [name for name, model in self._models.items() if model.spec["kind"] in ("dimension", "fact")]
        early = {*stars, *(needed for name in stars for needed in self._upstream(name))}
        for name in [name for name in self._models if name in early]:
            rows[name], rejects[name] = self._compute(name)
        for name, members in self._placeholders.items():
            rows[name] += [self._stand_in(name, member) for member in members]
            self._fill(name, rows[name])
        for name, model in self._models.items():
            if name not in early or model.spec["kind"] == "view":
                rows[name], rejects[name] = self._compute(name)
        return rows, rejects

    def _upstream(self, name, kinds=("view", "table", "dimension", "fact")):
        direct = {needed for needed in self._models[name].needs if self._models[needed].spec["kind"] in kinds}
        return direct.union(*(self._upstream(needed, kinds) for needed in direct))

    def _compute(self, name):
        spec = self._models[name].spec
        if spec["kind"] == "view":
            return self._query(spec["sql"]), []
        if spec["kind"] == "dimension":
            rows, rejected = self._dimension(name)
        else:
            rows, rejected = self._screened(name)
        if spec["kind"] == "fact":
            rows = [(*row, *(self._key(name, row, given) for given in spec["dimensions"].values())) for row in rows]
        self._fill(name, rows)
        return rows, rejected

    def _screened(self, name):
        spec = self._models[name].spec
        check = spec.get("checks", {}).get("allowed", "TRUE")
        by_key = defaultdict(list)
        for *row, passes in self._query(f"SELECT *, {check} FROM ({spec['sql']})"):
            by_key[self._pick(name, row, spec["key"])].append((tuple(row), passes))
        accepted, rejected = [], []
        for key, found in by_key.items():
            is_bad = len(found) > 1 or found[0][1] is False or (spec["kind"] == "dimension" and None in key)
            (rejected if is_bad else accepted).extend(row for row, _ in found)
        return accepted, rejected

    def _dimension(self, name):
        spec, followed = self._models[name].spec, self._upstream(name, ("view", "table"))
        lives = defaultdict(list)
        for time in sorted({time for timeline in self._timelines.values() for time, _ in timeline}):
            self._go_to(time)
            for needed, model in self._models.items():
                if needed in followed and model.spec["kind"] == "table":
                    self._compute(needed)
            accepted, rejected = self._screened(name)
            present = {self._pick(name, row, spec["key"]): row for row in accepted}
            for member in {*lives, *present} - {self._pick(name, row, spec["key"]) for row in rejected}:
                lives[member].append((time, present.get(member)))
        self._versions[name] = {member: self._member_rows(name, member, life) for member, life in lives.items()}
        return [self._stand_in(name, None), *(row for rows in self._versions[name].values() for row in rows)], rejected

    def _member_rows(self, name, member, life):
        """`life` has the member's row at each time since it first appeared, or None while it was deleted."""
        spec, columns = self._models[name].spec, self._columns[name]
        seen = [dict(zip(columns, row, strict=True)) for _, row in life if row]
        previous = [[None, *(value for value, _ in groupby(row[c] for row in seen))][-2] for c in spec["previous"]]
        versions = []
        for time, row in life:
            tracked = self._pick(name, row, spec["track"]) if row else versions[-1][1]
            if not versions or not spec["track"]:
                versions = [(BEGINNING, tracked, row is None)]
            elif (tracked, row is None) != versions[-1][1:]:
                versions.append((time, tracked, row is None))
        rows = []
        for (start, tracked, deleted), end in zip(versions, [*(v[0] for v in versions[1:]), None], strict=True):
            values = (seen[-1] | dict(zip(spec["track"], tracked, strict=True))).values()
            key = self._surrogate(name, member, start)
            rows.append((key, *values, *previous, start, end, end is None, deleted, False))
        return rows

    def _stand_in(self, name, member):
        spec = self._models[name].spec
        known = dict(zip(spec["key"], member, strict=True)) if member else {}
        values = [known.get(column) for column in self._columns[name]] + [None] * len(spec["previous"])
        key = self._surrogate(name, member, BEGINNING) if member else UNKNOWN
        return (key, *values, BEGINNING, None, True, False, bool(member))

    def _key(self, name, row, reference):
        dimension, member = reference["dimension"], self._pick(name, row, reference["by"])
        at = reference.get("at", "current")
        (time,) = [datetime.max.replace(tzinfo=UTC)] if at == "current" else self._pick(name, row, [at])
        if None in member or time is None:
            return UNKNOWN
        if dimension == "days":
            return int(member[0].strftime("%Y%m%d"))
        if member not in self._versions[dimension]:
            self._placeholders[dimension].add(member)
            return self._surrogate(dimension, member, BEGINNING)
        return next(key for key, *_, end, _, _, _ in self._versions[dimension][member] if end is None or time < end)

    def _pick(self, name, row, columns):
        return tuple(row[self._columns[name].index(column)] for column in columns)

    def _go_to(self, time):
        for source, timeline in self._timelines.items():
            for table, rows in next(state for since, state in reversed(timeline) if since <= time).items():
                self._fill(f"{source}.{table}", rows)

    def _write_histories(self):
        for source, timeline in self._timelines.items():
            for schema in (schema for schema in SOURCES[source] if schema.key):
                ended, live = [], {}
                for time, state in timeline:
                    now = state[schema.name]
                    ended += [(*row, since, time) for row, since in live.items() if row not in now]
                    live = {row: live.get(row, time) for row in now}
                self._fill(f"{source}_history.{schema.name}", ended + [(*row, t, None) for row, t in live.items()])

    def _fill(self, table, rows):
        if self._loaded.get(table, []) != rows:
            values = ", ".join(f"({', '.join('NULL' if v is None else repr(str(v)) for v in row)})" for row in rows)
            self._db.execute(f"DELETE FROM {table}" + (f"; INSERT INTO {table} VALUES {values}" if rows else ""))
            self._loaded[table] = list(rows)

    def _query(self, sql):
        return tuples(self._db.sql(sql).to_arrow_table())


def days_covering(keys):
    """The calendar's keys: the unknown day, and whole years from the first fact to the last."""
    years = [key // 10000 for key in keys if key != UNKNOWN]
    first, end = (date(min(years), 1, 1), date(max(years) + 1, 1, 1)) if years else (date.min, date.min)
    return [UNKNOWN, *(int((first + timedelta(n)).strftime("%Y%m%d")) for n in range((end - first).days))]
