"""Work that goes on beside a block."""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager


@contextmanager
def beside(work: Callable[[threading.Event], None]) -> Iterator[None]:
    """`work` has to return once its event is set. Its failure is raised at the end of the block."""
    done = threading.Event()
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(work, done)
        try:
            yield
        finally:
            done.set()
            running.result()
