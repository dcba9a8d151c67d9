"""Removing history for good."""

from cdc_engine.runtime.api.base import Base


class Erasing(Base):
    pass
