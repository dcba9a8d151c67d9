"""The status page, the metrics and the health check, over HTTP. It knows a run only as a `Report`."""
