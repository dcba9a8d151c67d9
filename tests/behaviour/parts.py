"""Cuts full reads off between their parts."""

import threading
from collections import Counter

from cdc_engine.errors import Interrupted
from cdc_engine.staging import reads


class Parts:
    """Counts the parts that are stored, and cuts a read off after so many."""

    def __init__(self, monkeypatch):
        self.stored, self._allowed = Counter(), None
        self.meanwhile = lambda: None
        store, lock = reads.store_part, threading.Lock()

        def store_part(session, copy, division, part, *rest):
            with lock:
                if self._allowed is not None and self.stored.total() >= self._allowed:
                    raise Interrupted
                self.meanwhile()
                result = store(session, copy, division, part, *rest)
                self.stored[copy.name, part] += 1
                return result

        monkeypatch.setattr(reads, "store_part", store_part)

    def cut_off(self, command, after):
        """False if `command` ended first."""
        self._allowed = self.stored.total() + after
        try:
            command()
        except Interrupted:
            return True
        finally:
            self._allowed = None
        return False
