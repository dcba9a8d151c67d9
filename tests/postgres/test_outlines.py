"""An outline claims only what the rows are sure to obey."""

from contextlib import closing

import pytest

from cdc_engine.connector import SourceSpec
from cdc_postgres import PostgresConnector


def test_an_unchecked_not_null_and_a_reference_by_period_are_not_relied_on(source):
    if source.sql("select current_setting('server_version_num')::int < 180000")[0][0]:
        pytest.skip("these constraints came with PostgreSQL 18")
    source.sql("""
        create table rate (id int4range, during daterange, primary key (id, during without overlaps));
        create table t (id int4range not null, during daterange, foreign key (id, period during) references rate);
        alter table t add constraint later not null during not valid
    """)
    with closing(PostgresConnector(SourceSpec("shop", source.url, (), "cdc_shop", "owner", 1, 1))) as connector:
        _, table = connector.outline()
    assert (table.required, table.references) == (["id"], [])
