from contextlib import closing

import pytest

from tests.transform.shop import Shop


@pytest.fixture
def shop():
    with closing(Shop()) as made:
        yield made
