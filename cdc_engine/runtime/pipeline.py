"""The Python interface. The command line is a thin layer over it."""

import os
from pathlib import Path

from cdc_engine.config.loader import load_project
from cdc_engine.runtime.api.asking import Asking
from cdc_engine.runtime.api.copying import Copying
from cdc_engine.runtime.api.erasing import Erasing
from cdc_engine.runtime.api.explaining import Explaining
from cdc_engine.runtime.api.mending import Mending
from cdc_engine.runtime.api.running import Running


class Pipeline(Running, Asking, Mending, Explaining, Copying, Erasing):
    """One project. Between calls it holds nothing open. Every failure is a `CdcError`."""

    @classmethod
    def from_file(cls, path: str | os.PathLike[str] = "cdc.yaml", *, env: str | None = None) -> "Pipeline":
        """`env` names an overlay: "prod" lays cdc.prod.yaml over the file."""
        return cls(load_project(Path(path), env))
