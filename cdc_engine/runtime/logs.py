"""Logs go to standard error: readable on a terminal, one JSON object a line otherwise."""

import logging
import sys

import structlog


def configure_logs(level: int = logging.INFO) -> None:
    processors: list[structlog.typing.Processor] = [structlog.processors.add_log_level]
    if sys.stderr.isatty():
        processors += [
            structlog.processors.TimeStamper("%H:%M:%S", utc=False),
            structlog.dev.ConsoleRenderer(pad_event_to=0, pad_level=False, sort_keys=False),
        ]
    else:
        processors += [structlog.processors.TimeStamper("iso"), structlog.processors.JSONRenderer()]
    structlog.configure(
        processors,
        wrapper_class=structlog.make_filtering_bound_logger(level),
        # Looked up at each use, because a progress bar takes the stream over while it is shown.
        logger_factory=lambda *_: structlog.WriteLogger(sys.stderr),
    )
