"""Composes random SELECTs whose answer is the same however the warehouse orders its rows.

Not all of them bind: the caller tries each on a plain database, and asks for another if it is refused.
"""

from dataclasses import dataclass, field
from itertools import count

NUMBER, TEXT = "number", "text"
NAMES = ["id", "k", "v", "s", "n", "x", "y", "z", "w"]
"""Outputs take the names of source columns, so that aliases shadow them."""


@dataclass
class Relation:
    sql: str
    """A table's name or a SELECT."""
    columns: dict[str, str]
    key: list[str]
    """Columns that are likely to be unique."""
    model: str | None = None
    planned: bool = True
    """Whether the compiler must find an incremental plan."""
    tied: bool = True
    """Whether that plan must never need a full recomputation."""


@dataclass
class Scope:
    sql: str = ""
    columns: dict[str, str] = field(default_factory=dict)
    key: list[str] = field(default_factory=list)


class RandomSelect:
    def __init__(self, random, tables):
        self._random, self._tables = random, tables
        self._numbers = count()
        self._ctes = []
        self._planned = self._tied = True
        self.needs = set()

    def compose(self):
        query = self._query(self._random.choice([0, 0, 1, 1, 2]))
        if self._chance(0.08):
            query = self._fallback(query)
        ctes = ", ".join(definition for definition, _ in self._ctes)
        sql = f"WITH {ctes} {query.sql}" if ctes else query.sql
        return Relation(sql, query.columns, query.key, planned=self._planned, tied=self._planned and self._tied)

    def _chance(self, probability):
        return self._random.random() < probability

    def _one(self, *options):
        return self._random.choice(options)

    def _query(self, depth):
        shapes = [self._plain, self._grouped, self._windowed, self._distinct_on, self._combined]
        return self._random.choices(shapes, [8, 4, 3, 1, 2])[0](depth)

    # Sources and joins

    def _source(self, depth):
        if depth and self._chance(0.55):
            query = self._query(depth - 1)
            if self._chance(0.6):
                return Relation(f"({query.sql})", query.columns, query.key)
            cte = Relation(f"c{next(self._numbers)}", query.columns, query.key)
            self._ctes.append((f"{cte.sql} AS ({query.sql})", cte))
            return cte
        if self._ctes and self._chance(0.2):
            return self._one(*self._ctes)[1]
        table = self._one(*self._tables)
        self._planned &= table.planned
        self._tied &= table.tied
        self.needs |= {table.model} - {None}
        return table

    def _aliased(self, depth):
        source, alias = self._source(depth), f"t{next(self._numbers)}"
        columns = {f"{alias}.{name}": type_ for name, type_ in source.columns.items()}
        return Scope(f"{source.sql} AS {alias}", columns, [f"{alias}.{name}" for name in source.key])

    def _scope(self, depth):
        scope = self._aliased(depth)
        for position in range(self._one(0, 0, 0, 1, 1, 1, 2, 3 if not depth else 0)):
            self._join(scope, self._aliased(depth), position)
        names = [ref.rpartition(".")[2] for ref in scope.columns]
        for name, type_ in zip(names, list(scope.columns.values()), strict=True):
            if names.count(name) == 1 and self._chance(0.3):
                scope.columns[name] = type_
        if self._chance(0.45):
            scope.sql += f" WHERE {self._filter(scope, depth)}"
        return scope

    def _join(self, scope, other, position):
        kinds = ["JOIN", "LEFT JOIN", "RIGHT JOIN", "FULL JOIN", "SEMI JOIN", "ANTI JOIN", "CROSS JOIN", ","]
        (kind,) = self._random.choices(kinds, [6, 7, 2, 3, 1, 1, 0.4, 0.4 if not position else 0])
        both = Scope(columns=scope.columns | other.columns)
        mine = {(ref.rpartition(".")[2], type_) for ref, type_ in scope.columns.items()}
        shared = [pair for ref, type_ in other.columns.items() if (pair := (ref.partition(".")[2], type_)) in mine]
        if kind in ("CROSS JOIN", ","):
            self._tied, condition = False, ""
            # A comma binds less tightly than the joins after it, which the planner need not follow.
            self._planned &= kind != ","
        elif shared and self._chance(0.3):
            name, type_ = self._one(*shared)
            both.columns[name], condition = type_, f"USING ({name})"
            # sqlglot looks for a USING column in the tables of earlier semi joins too.
            self._planned &= "SEMI" not in scope.sql and "ANTI" not in scope.sql
            scope.key = [name] if kind == "FULL JOIN" else scope.key
        elif self._chance(0.07):
            self._tied, condition = False, f"ON {self._column(scope)} {self._one('<', '>=')} {self._column(other)}"
        else:
            condition = f"ON {self._equality(scope, other)}"
            if self._chance(0.3):
                condition += f" AND {self._one(self._condition(both), self._equality(scope, other))}"
        self._tied &= kind not in ("FULL JOIN", "RIGHT JOIN")
        scope.sql += f" {kind} {other.sql} {condition}"
        if kind not in ("SEMI JOIN", "ANTI JOIN"):
            scope.columns = both.columns
            scope.key = scope.key + other.key if self._chance(0.5) else scope.key

    def _equality(self, scope, other):
        type_ = TEXT if self._chance(0.15) and TEXT in scope.columns.values() else NUMBER
        type_ = type_ if type_ in other.columns.values() else NUMBER
        left = self._column(scope, type_, qualified=True)
        right = other.key[0] if other.key and other.columns[other.key[0]] == type_ and self._chance(0.6) else None
        sides = [left, right or self._column(other, type_, qualified=True)]
        if self._chance(0.15):
            self._tied, side = False, self._one(0, 1)
            forms = ["lower({})", "coalesce({}, 'a')"] if type_ == TEXT else ["{} + 1", "coalesce({}, 2)", "{}::bigint"]
            sides[side] = self._one(*forms).format(sides[side])
        self._random.shuffle(sides)
        if self._chance(0.04):
            self._tied = False
            return f"({sides[0]} IS NOT DISTINCT FROM {sides[1]})"
        return " = ".join(sides)

    # Expressions

    def _column(self, scope, type_=NUMBER, qualified=False):
        refs = [ref for ref, has in scope.columns.items() if has == type_ and ("." in ref or not qualified)]
        if refs:
            return self._one(*refs)
        self._tied = False
        return "2" if type_ == NUMBER else "'a'"

    def _value(self, scope, type_):
        a, b = self._column(scope, type_), self._column(scope, type_)
        if self._chance(0.65):
            return a
        common = [
            f"coalesce({a}, {b})",
            f"CASE WHEN {self._condition(scope)} THEN {a} ELSE {b} END",
            f"nullif({a}, {b})",
        ]
        if type_ == TEXT:
            return self._one(*common, f"upper({a})", f"({a} || {b})", f"CAST({self._column(scope)} AS VARCHAR)")
        text = self._column(scope, TEXT)
        return self._one(*common, f"({a} + {b})", f"({a} % 2)", f"CAST({a} AS BIGINT)", f"TRY_CAST({text} AS INT)")

    def _condition(self, scope):
        a, b, text = self._column(scope), self._column(scope), self._column(scope, TEXT)
        return self._one(
            *(f"{a} > 1", f"{a} <> 3", f"{a} <= {b}", f"{a} IS NOT NULL", f"({a} IS NULL OR {b} < 4)"),
            *(f"{a} IN (1, 2, 4)", f"{text} <> 'b'", f"{text} IS DISTINCT FROM 'a'", f"{a} = {b}"),
        )

    def _filter(self, scope, depth):
        if self._chance(0.5):
            return self._condition(scope)
        inner = self._aliased(max(depth - 1, 0))
        if self._chance(0.15):
            self._join(inner, self._aliased(0), 0)
        outer, value = self._column(scope, qualified=True), self._column(inner, qualified=True)
        own = f" AND {self._condition(inner)}" if self._chance(0.4) else ""
        form = self._one("EXISTS", "NOT EXISTS", "IN", "NOT IN", "scalar", "correlated IN", "global")
        if form in ("IN", "NOT IN"):
            self._tied &= form == "IN"
            test = f"{outer} {form} (SELECT {value} FROM {inner.sql} WHERE TRUE{own})"
        elif form == "global":
            self._planned = False
            test = f"{outer} < (SELECT max({value}) FROM {inner.sql})"
        else:
            rest = f"FROM {inner.sql} WHERE {self._equality(scope, inner)}{own}"
            test = {
                "scalar": f"{outer} >= (SELECT {self._one('min', 'count')}({value}) {rest})",
                "correlated IN": f"{outer} {self._one('IN', 'NOT IN')} (SELECT {value} {rest})",
            }.get(form, f"{form} (SELECT {self._one('1', '*')} {rest})")
        return f"{test} {self._one('AND', 'OR')} {self._condition(scope)}" if self._chance(0.3) else test

    def _values(self, scope, size):
        types = [self._one(NUMBER, NUMBER, TEXT) for _ in range(size)]
        return [(self._value(scope, type_), type_) for type_ in types]

    def _aggregate(self, scope):
        a, text = self._value(scope, NUMBER), self._column(scope, TEXT)
        numbers = [f"{name}({a})" for name in ("sum", "min", "max", "count")]
        numbers += ["count(*)", f"count(DISTINCT {a})", f"CAST(avg({a}) * 4 AS INT)", f"CAST(median({a}) AS INT)"]
        numbers += [f"count(*) FILTER (WHERE {self._condition(scope)})", f"CAST(product(sign({a})) AS INT)"]
        texts = [f"max({text})", f"string_agg({text} || '', ',' ORDER BY {text} || '')"]
        return (self._one(*texts), TEXT) if self._chance(0.2) else (self._one(*numbers), NUMBER)

    # Shapes of SELECT

    def _select(self, outputs, rest, key_size, prefix=""):
        names = self._random.sample(NAMES, len(outputs))
        listed = ", ".join(f"{value} AS {name}" for (value, _), name in zip(outputs, names, strict=True))
        columns = {name: type_ for (_, type_), name in zip(outputs, names, strict=True)}
        return Relation(f"SELECT {prefix}{listed} FROM {rest}", columns, names[:key_size])

    def _keyed(self, scope):
        return [(ref, scope.columns.get(ref, NUMBER)) for ref in scope.key[:3]] or [(self._column(scope), NUMBER)]

    def _plain(self, depth):
        scope = self._scope(depth)
        if self._chance(0.15):
            outputs = [(self._column(scope), NUMBER), *self._values(scope, self._one(1, 2))]
            return self._select(outputs, scope.sql, self._one(1, len(outputs)), "DISTINCT ")
        key, values = self._keyed(scope), self._values(scope, self._one(1, 2, 3))
        if self._chance(0.12):
            inner = self._aliased(0)
            aggregate, type_ = self._aggregate(inner)
            values.append((f"(SELECT {aggregate} FROM {inner.sql} WHERE {self._equality(scope, inner)})", type_))
        return self._select(key + values, scope.sql, len(key))

    def _grouped(self, depth):
        scope = self._scope(depth)
        groups = [(self._column(scope), NUMBER), *self._values(scope, self._one(0, 0, 1))]
        aggregates = [self._aggregate(scope) for _ in range(self._one(1, 2))]
        # A literal would be read as an ordinal, and groups nothing.
        self._planned &= "." in groups[0][0] or groups[0][0] in scope.columns
        query = self._select(groups + aggregates, scope.sql, len(groups))
        ordinals = ", ".join(str(number + 1) for number in range(len(groups)))
        explicit = ", ".join(value for value, _ in groups)
        hidden = f"{explicit}, {self._column(scope)}"
        query.sql += f" GROUP BY {self._one('ALL', ordinals, explicit, hidden, ', '.join(query.key))}"
        if self._chance(0.3):
            query.sql += f" HAVING {self._one('count(*) > 1', f'max({self._column(scope)}) > 1')}"
        elif self._chance(0.15) and "GROUP BY ALL" not in query.sql:
            query.sql += f" QUALIFY rank() OVER (PARTITION BY {groups[0][0]} ORDER BY count(*)) = 1"
        return query

    def _windowed(self, depth):
        scope = self._scope(depth)
        partition, a = self._column(scope, qualified=True), self._column(scope)
        self._planned &= partition in scope.columns
        everything = ", ".join(ref for ref in scope.columns if "." in ref)
        window, named = f"(PARTITION BY {partition} ORDER BY {a} {self._one('', 'DESC')}, {everything})", ""
        if self._chance(0.3):
            window, named = "win", f" WINDOW win AS {window}"
        if self._chance(0.4):
            outputs = [(partition, NUMBER), *self._values(scope, 2)]
            return self._select(outputs, f"{scope.sql}{named} QUALIFY row_number() OVER {window} = 1", 1)
        key = self._keyed(scope)
        function = self._one("rank()", "row_number()", f"sum({a})", f"lag({a})", f"first_value({a})", "count(*)")
        outputs = [*key, (f"{function} OVER {window}", NUMBER)]
        if self._chance(0.3):
            second = self._one(partition, self._column(scope))
            self._tied &= second == partition
            outputs.append((f"max({a}) OVER (PARTITION BY {second})", NUMBER))
        query = self._select(outputs, scope.sql + named, len(key))
        if self._chance(0.2):
            query.sql += f" QUALIFY {list(query.columns)[-1]} > 1"
        return query

    def _distinct_on(self, depth):
        scope = self._scope(depth)
        on = self._column(scope, qualified=True)
        self._planned &= on in scope.columns
        outputs = [(on, NUMBER), *self._values(scope, 2)]
        return self._select(outputs, f"{scope.sql} ORDER BY 1, 2 DESC, 3", 1, f"DISTINCT ON ({on}) ")

    def _combined(self, depth):
        types = [NUMBER, self._one(NUMBER, TEXT)]
        sides = []
        for _ in range(self._one(2, 2, 3)):
            scope = self._scope(max(depth - 1, 0))
            sides.append(self._select([(self._value(scope, type_), type_) for type_ in types], scope.sql, 2))
        first = sides[0]
        for side in sides[1:]:
            operator = self._one("UNION", "UNION", "UNION", "EXCEPT", "INTERSECT") + self._one("", " ALL")
            first.sql += f" {operator} {side.sql}"
        return first

    def _fallback(self, query):
        inner = Scope(columns=query.columns)
        a, rest = self._column(inner), f"FROM ({query.sql}) AS q"
        steps = f"SELECT {a}::int, 0 {rest} UNION SELECT x, y + 1 FROM r WHERE y < x % 3"
        self._planned = False
        sql = self._one(
            f"SELECT {a} AS x, 1 AS y {rest} ORDER BY ALL LIMIT 3",
            f"SELECT {a} AS x, count(*) AS y {rest} GROUP BY ROLLUP (q.{a})",
            f"SELECT * FROM (WITH RECURSIVE r(x, y) AS ({steps}) SELECT * FROM r)",
            f"SELECT count(*) AS x, max({a}) AS y {rest}",
            f"SELECT {a} AS x, rank() OVER (ORDER BY q.{a}) AS y {rest}",
        )
        return Relation(sql, {"x": NUMBER, "y": NUMBER}, ["x"])
