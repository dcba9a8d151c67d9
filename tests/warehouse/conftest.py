import pytest

from tests.support import warehouses
from tests.warehouse.team import Team


@pytest.fixture
def team():
    return Team(warehouses.server())


@pytest.fixture
def shop(source):
    source.sql("create table t (id int primary key, v text, n int); insert into t values (1, 'a', 10), (2, 'b', 20)")
    return source
