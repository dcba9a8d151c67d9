"""Two small sources and random transactions on them. Values are few, so that they often match and collide."""

from cdc_engine.changes import Column, Op, TableSchema
from tests.support.rig import Change, Transaction

START = 1_700_000_000
"""In seconds. Transactions commit in the minute after it, which is also when the facts happen."""


def _table(name, key, **columns):
    return TableSchema(name, tuple(Column(*column) for column in columns.items()), key)


SOURCES = {
    "shop": [
        _table("orders", ("id",), id="INTEGER", k="INTEGER", v="INTEGER", s="VARCHAR"),
        _table("lines", ("id", "n"), id="INTEGER", n="INTEGER", k="BIGINT", s="VARCHAR"),
        _table("events", (), k="INTEGER", v="INTEGER", s="VARCHAR"),
    ],
    "crm": [_table("people", ("id",), id="BIGINT", k="INTEGER", v="DECIMAL(9,0)", s="VARCHAR")],
}


def key_of(schema, row):
    return row[: len(schema.key)]


class RandomSource:
    def __init__(self, random, name):
        self._random, self.name, self.schemas = random, name, SOURCES[name]
        self._rows = {schema.name: [] for schema in self.schemas}
        self._gone = {schema.name: [] for schema in self.schemas}
        self._second = START
        for schema in self.schemas:
            for _ in range(random.randint(6, 12)):
                self._insert(schema)

    @property
    def state(self):
        return {name: list(rows) for name, rows in self._rows.items()}

    def transaction(self):
        random = self._random
        self._second += random.randint(1, 4 if self.name == "shop" else 9)
        changes = []
        for _ in range(random.choice([1, 1, 2, 3, 6])):
            schema = random.choice(self.schemas)
            actions = [self._insert, self._update, self._delete, self._truncate]
            (action,) = random.choices(actions, [14, 20, 7, 0.7]) if self._rows[schema.name] else [self._insert]
            changes += [Change(schema.name, op, row) for op, row in action(schema)]
        return Transaction(self._second * 1_000_000, changes)

    def _value(self, schema, column):
        if column.name in schema.key:
            return self._random.randint(1, 2 if column.name == "n" else 6)
        return self._random.choice(
            [None, "a", "a", "b", "B", "2"] if column.name == "s" else [None, 0, 1, 2, 2, 3, 4, 5]
        )

    def _is_taken(self, schema, row):
        return schema.key and any(key_of(schema, row) == key_of(schema, other) for other in self._rows[schema.name])

    def _insert(self, schema):
        earlier = self._gone[schema.name] + self._rows[schema.name]
        row = tuple(self._value(schema, column) for column in schema.columns)
        if earlier and self._random.random() < 0.3:
            row = self._random.choice(earlier)
        if self._is_taken(schema, row):
            return []
        self._rows[schema.name].append(row)
        return [(Op.INSERT, row)]

    def _update(self, schema):
        rows = self._rows[schema.name]
        old = rows.pop(self._random.randrange(len(rows)))
        new = tuple(
            self._value(schema, column) if self._random.random() < (0.15 if column.name in schema.key else 0.5) else was
            for column, was in zip(schema.columns, old, strict=True)
        )
        new = old if self._is_taken(schema, new) else new
        rows.append(new)
        if schema.key and key_of(schema, old) == key_of(schema, new):
            return [(Op.UPDATE, new)]
        return [(Op.DELETE, old), (Op.MOVE, new)]

    def _delete(self, schema):
        rows = self._rows[schema.name]
        row = rows.pop(self._random.randrange(len(rows)))
        self._gone[schema.name].append(row)
        return [(Op.DELETE, row)]

    def _truncate(self, schema):
        self._gone[schema.name] += self._rows[schema.name]
        self._rows[schema.name] = []
        return [(Op.TRUNCATE, (None,) * len(schema.columns))]
