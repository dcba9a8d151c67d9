"""Random values of every built-in type, bare and nested, print the same by snapshot and by log as on the server."""

import random

import pytest

from tests.postgres.test_types import CASES, ODD_SETTINGS
from tests.support.projects import rows

# Each # becomes a random digit, and each ~ random awkward text.
FORMS = {
    "text varchar bpchar name refcursor": "~",
    "char": "#",
    "bit varbit": "1",
    "xid xid8 cid jsonpath": "###",
    "tid": "(##,#)",
    "xml": "a<b>#</b>",
    "point": "(#.##,-#e-#)",
    "lseg box path polygon": "((0.#,#),(1#,#))",
    "line": "{#,#,#}",
    "circle": "<(#,#),#.#>",
    "inet cidr": "10.#.#.#",
    "macaddr macaddr8": "08:00:2b:##:##:##",
    "timetz": "0#:1#+0#",
    "pg_lsn": "#/##",
    "pg_snapshot txid_snapshot": "1#:3#:2#",
    "tsvector": "a#:#A b#",
    "tsquery": "a#:A & !b#",
    "int2vector oidvector": "# ##",
    "aclitem": "postgres=r/postgres",
    "int4range int8range numrange": "[#,1#)",
    "daterange tsrange tstzrange": "[19##-01-0#,)",
    "int4multirange int8multirange nummultirange": "{[#,1#)}",
    "datemultirange tsmultirange tstzmultirange": "{[19##-01-0#,)}",
    "regclass regtype": "pair",
    "regproc": "now",
    "regprocedure": "abs(int)",
    "regoper": "||/",
    "regoperator": "+(int,int)",
    "regconfig regdictionary": "simple",
    "regnamespace": "public",
    "regrole": "postgres",
    "regcollation": '"C"',
    "pair": "(#.#,19##-01-0#)",
}
TEMPLATES = {name: form for names, form in FORMS.items() for name in names.split()}
INTERNAL = "^(pg_(node_tree|ndistinct|dependencies|mcv_list|brin_.*)|gtsvector)$"
"""Types that accept no input."""


def test_no_built_in_type_is_untested(source):
    query = """
        select typname from pg_type where typnamespace = 'pg_catalog'::regnamespace
        and typtype in ('b', 'r', 'm') and typname !~ '^_' and typname !~ %s
    """
    assert {name for (name,) in source.sql(query, [INTERNAL])} - TEMPLATES.keys() - CASES.keys() == set()


@pytest.mark.slow
def test_types_without_a_close_match_keep_their_text(source):
    chance = random.Random(1)

    def fill(mark):
        if mark == "~":
            return "".join(chance.choices("a \"'\\,{}()\n\té😀", k=chance.randrange(8)))
        return str(chance.randrange(1, 10)) if mark == "#" else mark

    columns = ", ".join(f'"{name}" "{name}"' for name in TEMPLATES)
    arrays = ", ".join(f'array["{name}"] as "{name}s"' for name in TEMPLATES if "vector" not in name)
    source.sql(f"create type pair as (n float8, at timestamptz); create table given ({columns})")
    for _ in range(20):
        values = ["".join(map(fill, form)) for form in TEMPLATES.values()]
        source.sql(f"insert into given values ({', '.join(['%s'] * len(values))})", values)
    source.sql(f"create table t as select *, {arrays}, given from given; alter table t replica identity full")
    with source.connect() as oracle:
        oracle.execute("set timezone = 'UTC'; set search_path = ''")
        for setting, value in (ODD_SETTINGS | {"xmloption": "document"}).items():
            oracle.execute(f"alter database {source.name} set {setting} = {value}")
        pipeline = source.project(["t"])
        pipeline.snapshot()
        oracle.execute("insert into public.t table public.t")
        pipeline.run(once=True)
        with oracle.cursor().copy("copy public.t to stdout") as printed:
            assert sorted(rows(pipeline, "from shop.t")) == sorted(printed.rows())


@pytest.mark.slow
def test_ddl_on_a_type_at_any_depth_is_noticed(source):
    source.sql("""
        create type mood as enum ('sad'); create type span as range (subtype = mood); create domain moods as span[];
        create type pair as (m moods); create table t (id int primary key, v pair[]);
        insert into t values (1, array[row(array[span('sad', null)])::pair])
    """)
    pipeline = source.project()
    pipeline.snapshot()
    for change in ("alter type mood rename value 'sad' to 'blue'", "alter type pair add attribute n int"):
        source.sql(change)
        pipeline.run(once=True)
        assert rows(pipeline, "select v from shop.t") == source.sql("select v::text from t")
