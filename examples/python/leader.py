#!/usr/bin/env python3
"""A leader's loop.

    leader.py [ELECTION]

Every replica runs this. One of them calls work(), and only inside a window that its sidecar gave.
"""

import signal
import sys
import threading
import time

from leasehold import Hold, Leasehold, LeaseholdError

# The longest that one call of work() takes. No call starts with less of the window left.
STEP_SECONDS = 0.5


def work(token: int) -> None:
    """One short step. Pass the token along to whatever must reject a former leader."""
    print(f"working with token {token}", flush=True)
    time.sleep(0.1)


def serve_one_term(hold: Hold) -> None:
    while not hold.stopping:
        if hold.remaining() > STEP_SECONDS:
            work(hold.token)
        else:
            hold.wait(0.1)  # Either a renewal comes, or the hold ends.
    print("no longer leading", flush=True)


def main() -> None:
    election = sys.argv[1] if len(sys.argv) > 1 else "worker"
    stop = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda _number, _frame: stop.set())
    try:
        Leasehold().lead(election, serve_one_term, cancel=stop)
    except LeaseholdError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
