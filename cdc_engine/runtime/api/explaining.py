"""Where numbers come from, and why they changed."""

from cdc_engine.runtime.api.base import Base


class Explaining(Base):
    pass
