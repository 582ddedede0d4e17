"""The run's read-only HTTP port: /metrics for Prometheus, and the live page at /."""

import contextlib
import json
import socket
import threading
from collections.abc import Iterator
from http import HTTPStatus
from http.server import ThreadingHTTPServer
from urllib.parse import urlsplit

from prometheus_client import CollectorRegistry, MetricsHandler

from perilune.ledger import Ledger
from perilune.metrics import RunCollector
from replay_server import rpc


@contextlib.contextmanager
def serve_web(run: str, ledger: Ledger) -> Iterator[str]:
    """Gives the URL of the page."""
    host, port = ledger.settings.metrics.host, ledger.settings.metrics.port
    rpc.require_free(host, port, "--metrics-port or --set metrics.host")

    class Handler(MetricsHandler):
        registry = CollectorRegistry()
        timeout = 30

        def do_GET(self) -> None:
            path = urlsplit(self.path).path
            if path == "/metrics":
                return super().do_GET()
            if path not in ("/", "/view"):
                return self.send_error(HTTPStatus.NOT_FOUND)
            from perilune.results import pages  # most runs are never looked at

            view = pages.live_view(run, ledger)
            body = pages.page(run, view, live=True) if path == "/" else json.dumps(view).encode()
            self.send_response(HTTPStatus.OK)
            self.send_header("Content-Type", "text/html" if path == "/" else "application/json")
            self.send_header("Cache-Control", "no-store")
            self.end_headers()
            with contextlib.suppress(ConnectionError):  # the tab was closed
                self.wfile.write(body)

    class Server(ThreadingHTTPServer):
        address_family = socket.AF_INET6 if ":" in host else socket.AF_INET

    Handler.registry.register(RunCollector(run, ledger))
    with Server((host, port), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.1], daemon=True).start()
        try:
            yield f"http://{rpc.join_address(rpc.reachable(host), server.server_port)}/"
        finally:
            server.shutdown()
