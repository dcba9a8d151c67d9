"""Finding and correcting what is wrong."""

import os
from collections.abc import Iterable
from contextlib import suppress

from cdc_engine.connector import Finding
from cdc_engine.errors import WarehouseError
from cdc_engine.runtime import access
from cdc_engine.runtime.api.base import Base, as_names, known_names
from cdc_engine.runtime.capture import Goal
from cdc_engine.runtime.check import Report, check
from cdc_engine.runtime.control import Request
from cdc_engine.runtime.replicator import Replicator
from cdc_engine.runtime.shared import Progress
from cdc_engine.runtime.status import Status, warehouse_status
from cdc_engine.runtime.verification import Verification, Verify
from cdc_engine.staging.tables import definitions, parse
from cdc_engine.warehouse.adapter import Session


class Mending(Base):
    def check(self) -> Report:
        """Test the sources and the models, and change nothing."""
        findings: list[Finding] = []
        try:
            findings += access.check(self.project)
            status = self._read({"command": "status"})
        except WarehouseError as error:
            if not self.project.server:
                raise
            findings = findings or [Finding(error.problem, error.remedy)]
            status = warehouse_status(None, self.project, running=False)
        staged = self._read({"command": "tables"}) if status["tables"] else []
        report = check(self.project, status, list(map(parse, staged)))
        return report._replace(sources=report.sources | ({"(the warehouse)": findings} if findings else {}))

    def verify(self, repair: bool = False, *, progress: Progress | None = None) -> Verification:
        """Compare every table with its source, and every model with a fresh computation."""
        with suppress(OSError):
            request = {"command": "verify", "repair": repair, "digests": self._graph.digests}
            verification: Verification = self._ask_owner(request)
            return verification
        status: Status = self._read({"command": "status"})
        if not status["warehouse_id"] and not status["sources"]:
            raise access.no_warehouse(self.project)
        for source in status["sources"]:
            states = {table["state"] for table in status["tables"] if table["feed"] == source["name"]}
            is_loaded = any(t["source"] == source["source"] and t["state"] == "live" for t in status["tables"])
            is_only_polled = is_loaded and "stale" not in states and not source["by_trigger"]
            # Verifying would otherwise start a slot, which holds the source's log from then on.
            if not (source["position"] or is_only_polled):
                raise WarehouseError(
                    f"Source {source['name']} is not being followed, so there is nothing to verify.",
                    "Run `cdc run --once`.",
                )
        verify = Verify(repair)
        self._run(lambda replicator: replicator.run(Goal.SNAPSHOT, verify=verify), progress)
        return verify.result(self.project.star)

    def rebuild(self, models: str | Iterable[str] = ()) -> None:
        """Compute these models and their dependants anew, or all of them, from staging alone."""
        bare = [name.removeprefix(f"{self.project.star}.") for name in as_names(models)]
        names = known_names(bare, self.project.models, "model") or list(self.project.models)
        with suppress(OSError):
            self._ask_owner({"command": "rebuild", "models": names, "digests": self._graph.digests})
            return
        self._need_warehouse()
        self._run(lambda replicator: replicator.rebuild_alone(names), None)

    def accept(self, file: str | os.PathLike[str]) -> None:
        """Load a held file as it is, or release a model that its audit holds. Then update the models."""
        with suppress(OSError):
            self._ask_owner({"command": "accept", "file": os.fspath(file)})
            return
        self._need_warehouse()
        self._run(lambda replicator: replicator.accept_alone(os.fspath(file)), None)

    def _answer_tables(self, session: Session, request: Request) -> list[str]:
        return definitions(session)

    def _do_verify(self, replicator: Replicator, request: Request) -> Verification:
        replicator.verify(verify := Verify(request["repair"]))
        return verify.result(self.project.star)

    def _do_rebuild(self, replicator: Replicator, request: Request) -> None:
        replicator.rebuild(request["models"])

    def _do_accept(self, replicator: Replicator, request: Request) -> None:
        replicator.accept(request["file"])
