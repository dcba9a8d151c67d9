"""What every source with a log must do. A connector subclasses each suite, as `test_postgres.py` shows."""

import pytest

pytest.register_assert_rewrite(*(f"{__name__}.{name}" for name in ("crashes", "log", "snapshots", "warehouse")))
