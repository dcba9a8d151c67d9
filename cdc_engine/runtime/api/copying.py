"""Taking data out, and bringing a warehouse back."""

from cdc_engine.runtime.api.base import Base


class Copying(Base):
    pass
