#!/usr/bin/env python3
"""A leader's loop, with the standard library alone.

    leader.py [ELECTION]

Every replica runs this. One of them calls work(), and only inside a window that its sidecar gave.
"""

import http.client
import json
import os
import signal
import socket
import sys
import threading
import time
from urllib.parse import quote, urlsplit

# The longest that one call of work() takes. No call starts with less of the window left.
STEP_SECONDS = 0.5


def work(token):
    """One short step. Pass the token along to whatever must reject a former leader."""
    print(f"working with token {token}", flush=True)
    time.sleep(0.1)


def connect():
    url = os.environ.get("LEASEHOLD_URL") or "http://127.0.0.1:4040"
    if not url.startswith("unix:"):
        return http.client.HTTPConnection(urlsplit(url).netloc)
    connection = http.client.HTTPConnection("localhost")
    connection.sock = socket.socket(socket.AF_UNIX)
    connection.sock.connect(url[len("unix:") :])
    return connection


class Campaign:
    """One wait and one term. A thread reads the events, so that work() never delays them."""

    def __init__(self, election):
        self.token = None
        self.over = threading.Event()
        self._deadline = 0.0
        self._connection = connect()
        # validUntilMs counts from when the sidecar got the request, which is after this moment.
        # So the deadline is right even for an event that is read late. validForMs would not be.
        self._sent_at = time.monotonic()
        self._connection.request("POST", f"/v1/elections/{quote(election, safe='')}/campaign")
        self._socket = self._connection.sock
        response = self._connection.getresponse()
        if response.status != 200:
            detail = json.load(response)["detail"]
            self._connection.close()
            raise (ValueError if response.status == 400 else ConnectionError)(detail)
        threading.Thread(target=self._read, args=(response,), daemon=True).start()

    def _read(self, response):
        try:
            for line in response:
                event = json.loads(line)
                if event["event"] in ("granted", "renewed"):
                    self._deadline = self._sent_at + event["validUntilMs"] / 1000
                    self.token = event["token"]
                elif event["event"] in ("yield", "lost", "released"):
                    break
        except (OSError, ValueError, http.client.HTTPException):
            pass  # A broken stream ends the term like any other loss.
        finally:
            self.over.set()

    def seconds_left(self):
        """By the clock, so that it runs out even if a frozen sidecar says nothing."""
        return self._deadline - time.monotonic()

    def resign(self):
        """Call it only once the work has stopped: the next leader starts at once."""
        try:
            self._socket.shutdown(socket.SHUT_RDWR)
        except OSError:
            pass
        self.over.wait()
        self._connection.close()


def serve_one_term(election, stopping):
    campaign = Campaign(election)
    try:
        while not campaign.over.is_set() and not stopping:
            token = campaign.token
            if token is None:
                campaign.over.wait(0.05)
            elif campaign.seconds_left() > STEP_SECONDS:
                work(token)
            else:
                break
        if campaign.token is not None:
            print("no longer leading", flush=True)
    finally:
        campaign.resign()


def main():
    election = sys.argv[1] if len(sys.argv) > 1 else "worker"
    stopping = []
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda received, _frame: stopping.append(received))
    while not stopping:
        try:
            serve_one_term(election, stopping)
        except (OSError, http.client.HTTPException) as error:
            print(f"can't campaign: {error}", file=sys.stderr, flush=True)
        except ValueError as error:
            sys.exit(str(error))
        if not stopping:
            time.sleep(1)


if __name__ == "__main__":
    main()
