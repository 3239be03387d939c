"""Waves on real worker processes, behind a network that delays every message."""

import socket
import socketserver
import threading
import time
from contextlib import suppress

import distributed
import pytest

DELAY = 0.02


class DelayedLink(socketserver.BaseRequestHandler):
    def handle(self):
        with socket.create_connection(self.server.target) as far:
            answers = threading.Thread(target=self.relay, args=(far, self.request))
            answers.start()
            self.relay(self.request, far)
            answers.join()

    def relay(self, source, sink):
        with suppress(OSError):
            while message := source.recv(2**22):
                time.sleep(DELAY)
                self.server.delays += 1
                sink.sendall(message)
            sink.shutdown(socket.SHUT_WR)


@pytest.fixture
def far_scheduler(two_workers):
    host, port = two_workers.scheduler.address.removeprefix("tcp://").split(":")
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), DelayedLink) as link:
        link.target, link.delays, link.daemon_threads = (host, int(port)), 0, True
        threading.Thread(target=link.serve_forever, args=[0.01], daemon=True).start()
        yield link
        link.shutdown()


def test_waves_need_few_round_trips_and_change_no_bit(
    far_scheduler, stores, fit, on_one_thread, same_bits, monkeypatch
):
    reference, graphs = on_one_thread("long", "auto"), []
    with distributed.Client(f"tcp://127.0.0.1:{far_scheduler.server_address[1]}") as client:
        client.wait_for_workers(2, timeout=120)
        send, before = client.get, far_scheduler.delays
        monkeypatch.setattr(client, "get", lambda *a, **k: graphs.append(a) or send(*a, **k))
        same_bits(fit(stores["long"], solver="auto"), reference)
    assert far_scheduler.delays - before > 2 * len(graphs)
    # The labels, the pilot and each of a few waves are one graph, however many the spans.
    assert 4 <= len(graphs) <= 8
