"""Lets a source be read and decoded while the warehouse writes what came before."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from queue import Empty, Full, Queue
from typing import TypeVar

T = TypeVar("T")

TICK = 0.05


class _End:
    def __init__(self, error: Exception | None = None) -> None:
        self.error = error


@contextmanager
def prefetch(items: Iterator[T | None], while_full: Callable[[], None] = lambda: None) -> Iterator[Iterator[T | None]]:
    """`items`, made one ahead in a thread. None means "nothing yet", and comes whenever there is a wait."""
    queue: Queue[T | _End] = Queue(maxsize=1)
    closed = threading.Event()

    def hand_over(item: T | _End, waiting: Callable[[], None] = lambda: None) -> None:
        while not closed.is_set():
            with suppress(Full):
                return queue.put(item, timeout=TICK)
            waiting()
        return None

    def produce() -> None:
        try:
            for item in items:
                if item is not None:
                    hand_over(item, while_full)
                if closed.is_set():
                    return
            hand_over(_End())
        except Exception as error:
            hand_over(_End(error))

    def consume() -> Iterator[T | None]:
        while True:
            try:
                item = queue.get(timeout=TICK)
            except Empty:
                yield None
                continue
            if not isinstance(item, _End):
                yield item
            elif item.error:
                raise item.error
            else:
                return

    thread = threading.Thread(target=produce, name="cdc-reader", daemon=True)
    thread.start()
    try:
        yield consume()
    finally:
        closed.set()
        thread.join()
