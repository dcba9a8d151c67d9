from tests.transform.conftest import shop

__all__ = ["shop"]
