"""Builds a random project: views, tables, dimensions and facts, each free to read those before it."""

from dataclasses import dataclass

from tests.transform.random_changes import SOURCES, START
from tests.transform.random_selects import NUMBER, TEXT, RandomSelect, Relation


@dataclass
class RandomModel:
    name: str
    spec: dict
    needs: set[str]
    planned: bool
    tied: bool


def random_models(random, accepts):
    """`accepts` adds a model to a plain database, or turns it down."""
    tables, histories = [], []
    for source, schemas in SOURCES.items():
        for schema in schemas:
            columns = {column.name: TEXT if column.type == "VARCHAR" else NUMBER for column in schema.columns}
            tables.append(Relation(f"{source}.{schema.name}", columns, list(schema.key)))
            if schema.key:
                times = "epoch_us(_valid_from) // 1000000 % 100 AS x, (_valid_to IS NULL)::int AS y"
                sql = f"(SELECT {', '.join(columns)}, {times} FROM {source}_history.{schema.name})"
                histories.append(Relation(sql, columns | {"x": NUMBER, "y": NUMBER}, [*schema.key, "x"]))
    tables = [*tables, *tables, random.choice(histories)]

    models, dimensions = [], {}
    kinds = [random.choice(["view", "table", "table"]), "dimension", random.choice(["table", "dimension"]), "fact"]
    for number, kind in enumerate([*kinds, random.choice(["table", "table", "table", "dimension", "fact"])]):
        while True:
            select = RandomSelect(random, tables)
            query = select.compose()
            spec = {"kind": kind, "sql": query.sql} | _options(random, kind, query, dimensions)
            model = RandomModel(f"{kind[0]}{number}", spec, select.needs, query.planned, query.tied)
            if accepts(model):
                break
        models.append(model)
        tables += [_as_input(model, query)] * 2
        if kind == "dimension":
            dimensions[model.name] = [query.columns[name] for name in spec["key"]]
    return models


def _options(random, kind, query, dimensions):
    if kind == "view":
        return {}
    names = list(query.columns)
    numbers = [name for name in names if query.columns[name] == NUMBER]
    key = query.key if random.random() < 0.8 else random.sample(names, random.randint(1, len(names)))
    options = {"key": key}
    if numbers and random.random() < 0.25:
        options["checks"] = {"allowed": f"{random.choice(numbers)} <> {random.randint(1, 4)}"}
    if kind == "dimension":
        others = [name for name in names if name not in key]
        options["track"] = [name for name in others if random.random() < 0.75]
        options["previous"] = [name for name in others if random.random() < 0.3]
    if kind == "fact":
        options |= _references(random, query, numbers or ["2"], dimensions)
    return options


def _references(random, query, numbers, dimensions):
    outputs = [
        f"to_timestamp({START} + {random.choice(numbers)} % 6 * {random.randint(3, 10)}) AS happened_at",
        f"DATE '2020-12-31' + CAST({random.choice(numbers)} % 4 * 200 AS INT) AS due",
    ]
    references = {"due_key": {"dimension": "days", "by": ["due"]}}
    for role in ("a", "b"):
        dimension = random.choice(list(dimensions))
        by = [f"{role}_{index}" for index in range(len(dimensions[dimension]))]
        for name, type_ in zip(by, dimensions[dimension], strict=True):
            value = random.choice([column for column, has in query.columns.items() if has == type_] or ["2"])
            outputs.append(f"CAST({value} AS {'INT' if type_ == NUMBER else 'VARCHAR'}) AS {name}")
        at = random.choice(["happened_at", "happened_at", "current"])
        references[f"{role}_key"] = {"dimension": dimension, "by": by, "at": at}
    return {"sql": f"SELECT *, {', '.join(outputs)} FROM ({query.sql}) AS q", "dimensions": references}


def _as_input(model, query):
    kind, name = model.spec["kind"], model.name
    relation = Relation(name, dict(query.columns), model.spec.get("key", query.key), name)
    if kind in ("view", "table"):
        # A view is always inlined, and a table where a dimension reads it.
        relation.planned, relation.tied = model.planned, model.tied
    elif kind == "fact":
        relation.columns |= {"a_key": NUMBER, "b_key": NUMBER}
    else:
        flags = "is_current::int + 2 * is_inferred::int + 4 * is_deleted::int AS flags"
        relation.sql = f"(SELECT *, {flags} FROM star.{name})"
        relation.columns |= {f"{name}_key": NUMBER, "flags": NUMBER}
        relation.key = [f"{name}_key"]
    return relation
