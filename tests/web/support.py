"""A replicator with `http` in a thread, and a client for it."""

import http.client
import json
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

from prometheus_client.parser import text_string_to_metric_families

from tests.support.projects import eventually
from tests.support.sftp import Line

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


class Freezable(Line):
    """While it is frozen, the connections whose first bytes have `mark` stay open and carry nothing."""

    def __init__(self, target):
        super().__init__(target)
        self._thawed, self._mark, self._greetings = threading.Event(), b"", {}
        self._thawed.set()

    @contextmanager
    def frozen(self, mark=b""):
        self._mark = mark
        self._thawed.clear()
        try:
            yield
        finally:
            self._thawed.set()

    def _pass(self, sender, receiver, counts):
        client = receiver if counts else sender
        line = self

        class Gated:
            shutdown, close = sender.shutdown, sender.close

            def recv(self, size):
                data = sender.recv(size)
                greeting = line._greetings[client] = (line._greetings.get(client, b"") + data)[:500]
                if line._mark in greeting:
                    line._thawed.wait()
                return data

        super()._pass(Gated(), receiver, counts)
