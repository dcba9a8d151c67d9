"""A replicator with `http` in a thread, and a client for it."""

import http.client
import json
import os
import signal
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress

from prometheus_client.parser import text_string_to_metric_families

from tests.support.projects import eventually

STUCK_AFTER = 1.0


def get(port, path, host="127.0.0.1", method="GET", **headers):
    with closing(http.client.HTTPConnection(host, port, timeout=30)) as connection:
        connection.request(method, path, headers=headers)
        response = connection.getresponse()
        response.text = response.read().decode()
        return response


def samples(text):
    """Each value, under its metric's name and the values of its labels in the order of their names."""
    found = (sample for family in text_string_to_metric_families(text) for sample in family.samples)
    return {(each.name, *(each.labels[name] for name in sorted(each.labels))): each.value for each in found}


class Served:
    def __init__(self, port, is_running):
        self.port, self._is_running = port, is_running

    def get(self, path):
        assert self._is_running()
        return get(self.port, path)

    def problems(self):
        response = self.get("/healthz")
        body = json.loads(response.text)
        assert (response.status, body["status"]) == ((503, "stuck") if body["problems"] else (200, "ok"))
        return body["problems"]

    def metric(self, *key):
        return samples(self.get("/metrics").text).get(key)

    def await_metric(self, value, *key):
        eventually(lambda: self.metric(*key) == value)

    def await_live(self, table):
        self.await_metric(1, "cdc_table_state", "live", table)

    def await_stuck(self, cause, words):
        def found():
            return [each for each in self.problems() if each["cause"] == cause and words in each["text"]]

        return eventually(found)[0]

    def await_healthy(self, after=0.0):
        """A busy machine may look stuck for a moment. Being healthy `after` so many seconds takes progress since."""
        time.sleep(after)
        eventually(lambda: not self.problems())


@contextmanager
def serving(pipeline, stuck_after=STUCK_AFTER):
    listener = socket.create_server(("127.0.0.1", 0))
    port = listener.getsockname()[1]
    with ThreadPoolExecutor(1) as pool:
        run = pool.submit(pipeline.run, http=listener, stuck_after=stuck_after)
        try:
            yield Served(port, lambda: not run.done() or run.result())
        finally:
            pipeline.stop()
        run.result()


@contextmanager
def frozen(server, database, condition):
    """Those of the server's processes stand still, so their connections stay open and carry nothing.

    A proxy in this process would not do: the log reader can wait for its last message with the interpreter locked.
    """
    with server.connect() as admin:
        query = f"select pid from pg_stat_activity where datname = %s and {condition}"
        pids = [pid for (pid,) in admin.execute(query, [database])]
    assert pids
    try:
        _signal(pids, signal.SIGSTOP)
        yield
    finally:
        _signal(pids, signal.SIGCONT)


def _signal(pids, number):
    for pid in pids:
        with suppress(ProcessLookupError):
            os.kill(pid, number)
