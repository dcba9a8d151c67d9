"""Runs a project: a thread for each database or folder, and one for the models."""

import threading
from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import FIRST_EXCEPTION, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from pathlib import Path
from typing import TypeVar

import structlog
from tenacity import retry, retry_if_exception_type

from cdc_engine.errors import ConfigError, Interrupted, TransientError, WarehouseError, suggest
from cdc_engine.polling.schedule import Purpose
from cdc_engine.runtime import object_names
from cdc_engine.runtime.capture import Capture, Goal
from cdc_engine.runtime.feeds import feeds_of
from cdc_engine.runtime.reading import Order
from cdc_engine.runtime.shared import Shared
from cdc_engine.runtime.verification import Verify
from cdc_engine.runtime.watch import Watch
from cdc_engine.staging import evolve, forgotten, tables
from cdc_engine.staging.compare import Difference
from cdc_engine.staging.writer import SourceWriter
from cdc_engine.transform.compiler.graph import Graph
from cdc_engine.transform.transformer import Rounds, Transformer, raise_failures
from cdc_engine.warehouse.adapter import MoreMemoryGranted, Session

log = structlog.get_logger()

IDLE_ROUND = 1.0
"""Seconds between rounds when nothing is committed, for models on a schedule and those that failed."""

T = TypeVar("T")

_with_more_memory = retry(retry=retry_if_exception_type(MoreMemoryGranted))


class Replicator:
    def __init__(self, shared: Shared, graph: Graph) -> None:
        self._shared, self._graph = shared, graph
        self._transformer = Transformer(shared.warehouse.session(), shared.warehouse.session(), graph)
        self._transforming = threading.Lock()
        self._captures: list[Capture] = []
        self._watches: list[Watch] = []
        self._started = threading.Event()
        self.successor: Path | None = None
        """The ticket of the command for which this run has stepped aside."""

    @property
    def _sources(self) -> list[Capture | Watch]:
        return [*self._captures, *self._watches]

    def run(
        self, goal: Goal, *, reread: Collection[str] = (), adopt: Collection[str] = (), verify: Verify | None = None
    ) -> None:
        """`reread` names tables to repair, and `adopt` sources to accept as they now are."""
        self.settle_tombstones()
        with ExitStack() as stack:
            with closing(self._shared.warehouse.session()) as session:
                object_names.claim(session, self._shared.project)
                feeds = feeds_of(self._shared.project, session)
            self._captures += (stack.enter_context(closing(Capture(self._shared, feed))) for feed in feeds)
            self._open_folders(stack)
            for capture in self._captures:
                capture.siblings = [other for other in self._captures if other.source == capture.source]
            self._look(needs_all=bool(reread or adopt or verify))
            self._check()
            self._order(reread, "reread")
            self._retire_other_sources()
            for source in adopt:
                self._adopt(source)
            if verify:
                verify.orders = self._order(None, verify.purpose)
            self._started.set()
            outages: list[TransientError] = []
            jobs = [partial(self._capture, capture, goal, outages) for capture in self._captures]
            jobs += [partial(self._watch, watch, goal, outages) for watch in self._watches]
            if goal is Goal.FOLLOW:
                try:
                    self._together([*jobs, self._keep_models_current])
                except Interrupted:
                    log.info("stepping aside for another command" if self.successor else "stopped")
                    raise
            else:
                self._together([*jobs, self._plan_ahead])
                try:
                    if not (outages and verify):
                        self._together([partial(self._after_files, reread)])
                        self._together([partial(self._finish, verify) if verify else self.rebuild])
                finally:
                    # A model may have failed only for want of that source.
                    for outage in outages:
                        raise outage
                for watch in () if verify else self._watches:
                    watch.raise_problems()

    def rebuild_alone(self, models: Collection[str]) -> None:
        """`rebuild`, when nothing is being captured."""
        with closing(self._shared.warehouse.session()) as session:
            if not (staged := tables.load(session)):
                raise WarehouseError("Nothing is loaded yet.", "Run `cdc snapshot` or `cdc run`.")
            self._transformer.check(staged)
        self._started.set()
        self._together([partial(self.rebuild, models)])

    def accept_alone(self, file: str) -> None:
        """`accept`, when nothing is being captured."""
        self.settle_tombstones()
        with ExitStack() as stack:
            self._open_folders(stack)
            for event in (self._started, *(watch.known for watch in self._watches)):
                event.set()
            self._together([partial(self.accept, file)])

    def rewrite_alone(self, work: Callable[[Session, Rounds], T], *, scrub: bool) -> T:
        """Change the past, when nothing is being captured. `scrub` also clears the storage of what was deleted."""
        results = []

        def rewrite() -> None:
            with self._models() as transformer:
                results.append(_with_more_memory(transformer.rewrite)(work))

        self._together([rewrite])
        if scrub:
            self._shared.warehouse.scrub()
        return results[0]

    def settle_tombstones(self) -> None:
        """Learn what is to be kept out, and erase whatever a restore has brought back of it."""
        with closing(self._shared.warehouse.session()) as session:
            if not (tombstones := forgotten.load(session)):
                return
            from cdc_engine.erasure import forget

            project = self._shared.project = self._shared.project.forgetting(tombstones)
            is_unsettled = bool(forget.unsettled(session, project))
        if is_unsettled:
            self.rewrite_alone(partial(forget.settle, project=project, graph=self._graph), scrub=True)

    def step_aside(self, ticket: str) -> None:
        self.successor = Path(ticket)
        self._shared.stopping.set()

    def rebuild(self, models: Collection[str] = ()) -> None:
        """Bring every model up to date, these from scratch. This and the next three suit any thread, during `run`."""
        self._await_tables()
        with self._models() as transformer:
            raise_failures(transformer.update(rebuild=models, retry_now=True), models)

    def reread(self, targets: Collection[str]) -> None:
        self._await_tables()
        for order in self._order(targets, "reread").values():
            self._await_order(order)
        self._compare_files(targets, apply=True)
        self.rebuild()

    def accept(self, file: str) -> None:
        self._await_tables()
        model = file.removeprefix(f"{self._shared.project.star}.")
        with self._transforming:
            is_model = model in self._shared.project.models and self._transformer.accept(model)
        if not (is_model or sum(_with_more_memory(watch.accept)(file) for watch in self._watches)):
            raise ConfigError(f"No file or model called {file} is held.", "`cdc status` lists those that are.")
        self.rebuild()

    def verify(self, verify: Verify) -> None:
        self._await_tables()
        verify.orders = self._order(None, verify.purpose)
        self._finish(verify)

    def _finish(self, verify: Verify) -> None:
        for order in verify.orders.values():
            self._await_order(order)
        verify.files = self._compare_files(None, apply=verify.repair)
        with self._models() as transformer:
            verify.models = transformer.verify()
            wrong = [name for name, difference in verify.models.items() if difference.rows]
            verify.records = transformer.update(rebuild=wrong if verify.repair else (), retry_now=True)

    def _capture(self, capture: Capture, goal: Goal, outages: list[TransientError]) -> None:
        """A source that stays away fails the command, but only once the others have been brought up to date."""
        try:
            capture.run(goal)
        except TransientError as outage:
            outages.append(outage)
            if not capture.handed_over.is_set() and len(capture.siblings) > 1:
                raise
            capture.known.set()

    def _watch(self, watch: Watch, goal: Goal, outages: list[TransientError]) -> None:
        try:
            watch.run(goal)
        except TransientError as outage:
            outages.append(outage)
            watch.known.set()

    def _open_folders(self, stack: ExitStack) -> None:
        folders = [name for name, source in self._shared.project.sources.items() if source.path]
        self._watches += (stack.enter_context(closing(Watch(self._shared, name))) for name in folders)

    def _after_files(self, reread: Collection[str] = ()) -> None:
        """The columns of a table of files are known only once its waiting files are loaded."""
        if self._watches:
            self._compare_files(reread, apply=True)
            self._check()

    def _compare_files(self, targets: Collection[str] | None, *, apply: bool) -> dict[str, Difference | None]:
        found: dict[str, Difference | None] = {}
        for watch in self._watches if targets is None or targets else ():
            found |= _with_more_memory(watch.compare)(targets, apply=apply)
        return found

    def _look(self, *, needs_all: bool) -> None:
        """If no source answers, a wrong setting is likelier than an outage, so that is reported rather than retried."""
        failures: dict[Capture | Watch, TransientError] = {}

        def look(source: Capture | Watch) -> None:
            try:
                source.look()
            except TransientError as error:
                failures[source] = error

        self._together([partial(look, source) for source in self._sources] or [lambda: None])
        if failures and (needs_all or len(failures) == len(self._sources)):
            raise next(failures[source] for source in self._sources if source in failures)

    def _check(self) -> None:
        """Find what is wrong with the project before anything is made on a source."""
        with closing(self._shared.warehouse.session()) as session:
            staged = {table.target: table for table in tables.load(session) if table.state != "retired"}
        expected = [staged[target] for target in self._shared.project.file_tables if target in staged]
        if self._shared.project.server:
            expected += [table for table in staged.values() if table.source not in self._shared.project.sources]
        for capture in self._captures:
            if not capture.has_looked:
                # Without its tables, sound models would be refused. Faulty ones now fail by name instead.
                return
            for schema in capture.schemas:
                new = evolve.new_table(capture.source, schema)
                old = staged.get(new.target)
                expected.append(old if old and old.schema == schema else new)
        with self._transforming:
            self._transformer.check(expected, {target for watch in self._watches for target in watch.unsettled})

    def _order(self, targets: Collection[str] | None, purpose: Purpose) -> dict[str, Order]:
        """Have these tables, or all, compared with their sources."""
        known = {f"{c.source}.{schema.name}": (c, schema.name) for c in self._captures for schema in c.schemas}
        for capture in self._captures:
            if not capture.has_looked and (targets is None or any(t.startswith(f"{capture.source}.") for t in targets)):
                raise TransientError(f"Source {capture.source} cannot be reached.", "See the replicator's log.")
        others = self._shared.project.file_tables
        for target in set(targets or ()) - {*known, *others}:
            remedy = suggest(target, [*known, *others], "Name it as source.table.")
            raise ConfigError(f"The project captures no table `{target}`.", remedy)
        orders = {}
        for capture in self._captures:
            asked = (known[target] for target in (known if targets is None else targets) if target in known)
            if names := [name for owner, name in asked if owner is capture]:
                orders[capture.feed.name] = Order(names, purpose)
                capture.reading.orders.append(orders[capture.feed.name])
        return orders

    def _adopt(self, source: str) -> None:
        shared = self._shared
        for feed in (capture.feed for capture in self._captures if capture.source == source):
            with closing(shared.warehouse.session()) as session, closing(feed.connect(shared.owner)) as connector:
                writer = feed.writer(session, shared.write_lock, as_staged=True)
                # While the checkpoint can still show that a restored slot is ours.
                connector.teardown(writer.checkpoint.position)
                writer.forget_position(and_identities=True)

    def _retire_other_sources(self) -> None:
        if self._shared.project.server:
            return  # They may be another project's.
        with closing(self._shared.warehouse.session()) as session:
            captured = {table.source for table in tables.load(session) if table.state != "retired"}
        for source in captured - self._shared.project.sources.keys():
            with closing(self._shared.warehouse.session()) as session:
                writer = SourceWriter(session, source, self._shared.write_lock)
                writer.abandon_reads(list(writer.copies))
                writer.retire(list(writer.tables))
            if writer.tables and all(table.schema.capture == "file" for table in writer.tables.values()):
                continue
            log.warning(
                "the project no longer has this source, which may still keep its log for us; "
                "to end that, put it back and run `cdc teardown --yes`",
                source=source,
            )

    def _plan_ahead(self) -> None:
        with self._transforming:
            self._transformer.plan_ahead()

    def _keep_models_current(self) -> None:
        self._await_tables()
        self._after_files()
        project = self._shared.project
        # Nobody tells us of the batches of other replicators.
        pause = project.batch.max_wait if project.server else IDLE_ROUND
        while not self._shared.stopping.is_set():
            self._shared.committed.clear()
            with self._models() as transformer:
                transformer.update()
            self._shared.committed.wait(pause)

    @contextmanager
    def _models(self) -> Iterator[Transformer]:
        with self._transforming:
            if self._shared.project.models:
                self._shared.warehouse.lift_memory_limit()
            yield self._transformer

    def _await_tables(self) -> None:
        self._await(self._started)
        for source in self._sources:
            self._await(source.known)

    def _await_order(self, order: Order) -> None:
        self._await(order.done)
        if order.error:
            raise order.error

    def _await(self, event: threading.Event) -> None:
        while not event.wait(0.05):
            self._shared.stop_if_asked()

    def _together(self, jobs: Sequence[Callable[[], None]]) -> None:
        """Run the jobs to their end. The first failure, or a request to stop, ends them all."""
        shared = self._shared
        with ThreadPoolExecutor(len(jobs), "cdc") as pool:
            futures: list[Future[None]] = [pool.submit(job) for job in jobs]
            try:
                while True:
                    done, running = wait(futures, timeout=0.05, return_when=FIRST_EXCEPTION)
                    shared.stop_if_asked()
                    for future in done:
                        future.result()
                    if not running:
                        return
            except BaseException:
                shared.stopping.set()
                shared.committed.set()
                # Short work gets to commit. Long work is cut off, and done again at the next start.
                while wait(futures, timeout=1).not_done:
                    shared.warehouse.interrupt()
                    for source in self._sources:
                        source.cancel()
                raise
