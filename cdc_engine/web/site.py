"""What each path answers, and the recent past that the page draws."""

import json
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from http import HTTPStatus
from importlib.resources import files
from pathlib import PurePath

import structlog

from cdc_engine.web import metrics
from cdc_engine.web.report import Problem, Report
from cdc_engine.web.server import Response

log = structlog.get_logger()

STEP, KEPT = 2.0, 1800.0
"""Seconds between the points of a chart, and for which they are kept."""
REUSE = 1.0
"""Seconds for which an answer serves everyone who asks, so that more clients make no more work."""

_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}


class Site:
    """`report` and `problems` must answer from memory."""

    def __init__(self, report: Callable[[], Report], problems: Callable[[], list[Problem]]) -> None:
        self._report, self._problems = report, problems
        self._points: deque[dict[str, float | None]] = deque(maxlen=int(KEPT / STEP))
        self._files = {
            f"/{file.name}": Response(file.read_bytes(), f"{kind}; charset=utf-8")
            for file in files(__package__).joinpath("static").iterdir()
            if (kind := _TYPES.get(PurePath(file.name).suffix))
        }
        self._routes = {"/healthz": self._health, "/metrics": _reused(self._metrics), "/page.json": _reused(self._page)}

    def answer(self, path: str) -> Response:
        if route := self._routes.get(path):
            return route()
        unknown = Response(b"There is only /, /metrics and /healthz.\n", status=HTTPStatus.NOT_FOUND)
        return self._files.get("/index.html" if path == "/" else path, unknown)

    @contextmanager
    def recording(self) -> Iterator[None]:
        stopping = threading.Event()
        threading.Thread(target=self._record, args=[stopping], name="cdc-charts", daemon=True).start()
        try:
            yield
        finally:
            stopping.set()

    def _record(self, stopping: threading.Event) -> None:
        before: set[tuple[str, str | None]] = set()
        while not stopping.wait(STEP):
            report = self._report()
            self._points.append(_point(report))
            for problem in report.problems:
                if (problem.cause, problem.source) not in before:
                    log.warning("capture is stuck", because=problem.text)
            if before and not report.problems:
                log.info("capture is moving again")
            before = {(problem.cause, problem.source) for problem in report.problems}

    def _health(self) -> Response:
        problems = [vars(problem) for problem in self._problems()]
        body = json.dumps({"status": "stuck" if problems else "ok", "problems": problems}) + "\n"
        status = HTTPStatus.SERVICE_UNAVAILABLE if problems else HTTPStatus.OK
        return Response(body.encode(), "application/json", status)

    def _metrics(self) -> Response:
        return Response(metrics.render(self._report()), metrics.CONTENT_TYPE)

    def _page(self) -> Response:
        report = self._report()
        text = json.dumps(vars(report) | {"points": [*self._points.copy(), _point(report)]}, default=vars)
        # A browser refuses a whole document for one NaN or Infinity, as an audit's change from zero can be.
        finite = json.loads(text, parse_constant=lambda _: None, parse_float=lambda number: round(float(number), 4))
        return Response(json.dumps(finite, separators=(",", ":")).encode(), "application/json")


def _point(report: Report) -> dict[str, float | None]:
    is_known = not any(problem.cause == "warehouse_away" for problem in report.problems)
    return {
        "time": time.time(),
        "lag": max(_known(source.lag for source in report.sources), default=None),
        "model_lag": max(_known(model.lag for model in report.models if is_known), default=None),
        "rate": sum(table.rate for table in report.tables) if is_known else None,
        "retained": sum(sizes) if (sizes := _known(source.retained_bytes for source in report.sources)) else None,
    }


def _known(values: Iterable[float | None]) -> list[float]:
    return [value for value in values if value is not None]


def _reused(make: Callable[[], Response]) -> Callable[[], Response]:
    lock, response, good_until = threading.Lock(), Response(b""), float("-inf")

    def answer() -> Response:
        nonlocal response, good_until
        with lock:
            if time.monotonic() >= good_until:
                response, good_until = make(), time.monotonic() + REUSE
            return response

    return answer
