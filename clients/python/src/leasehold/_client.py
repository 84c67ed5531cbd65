import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from threading import Event
from typing import TypeVar, Unpack

from . import _api, _types
from ._connection import call
from ._errors import BusyError, LeaseholdError
from ._hold import CANCEL_POLL_SECONDS, Hold, Shard, open_hold
from ._members import serve
from ._retry import pause_after
from ._types import DurableHold, Election, Group, LockOptions, LockState, SetMember

T = TypeVar("T")


class Leasehold:
    """A client of one sidecar, for threads. It has a connection only for each wait or hold.

    `url` is `http://HOST:PORT` or `unix:PATH`. By default it is `LEASEHOLD_URL`, or else
    `http://127.0.0.1:4040`.

    Setting a call's `cancel` ends its wait. After the grant it asks the work to stop, and releases
    nothing.
    """

    def __init__(self, url: str | None = None) -> None:
        self._address = _api.Address(url)

    @contextmanager
    def lock(
        self, name: str, *, cancel: Event | None = None, **options: Unpack[LockOptions]
    ) -> Iterator[Hold]:
        """Holds the lock during a `with` block. Raises `LostError` if it was lost meanwhile."""
        with self.acquire(name, cancel=cancel, **options) as hold:
            yield hold

    def acquire(
        self, name: str, *, cancel: Event | None = None, **options: Unpack[LockOptions]
    ) -> Hold:
        """Waits for the lock, by default with no limit. The caller releases the hold."""
        return open_hold(self._address, _api.hold(name, options), cancel)

    def try_acquire(self, name: str, **options: Unpack[LockOptions]) -> Hold | None:
        """Returns None if the lock is busy or suspended. By default it doesn't wait."""
        options["wait_seconds"] = options.get("wait_seconds") or 0
        try:
            return self.acquire(name, **options)
        except BusyError:
            return None

    def acquire_all(
        self,
        locks: Iterable[str | SetMember],
        *,
        cancel: Event | None = None,
        **options: Unpack[_types.SetOptions],
    ) -> Hold:
        """Takes all of these locks or none, as one hold, and can't deadlock."""
        return open_hold(self._address, _api.hold_all(locks, options), cancel)

    def acquire_durable(
        self, name: str, *, owner: str, **options: Unpack[_types.DurableOptions]
    ) -> DurableHold:
        """Takes a hold that outlasts this process. Asking again as the same owner renews it."""
        request, sent_at = _api.acquire_durable(name, owner, options), time.monotonic()
        return call(self._address, request, lambda answer: DurableHold._parse(answer, sent_at))

    def release_durable(
        self, name: str, *, owner: str, key: str | None = None, token: int | None = None
    ) -> None:
        """Ends the owner's durable hold, if it has one. With `token`, it ends only that hold."""
        call(self._address, _api.release_durable(name, owner, key, token), dict)

    def lead(
        self,
        name: str,
        work: Callable[[Hold], T],
        *,
        cancel: Event | None = None,
        **options: Unpack[_types.LeadOptions],
    ) -> T | None:
        """Calls `work` for each term as the leader, and campaigns again if a term was cut short.

        Returns the result of work that ended of its own accord, or None after `cancel`.
        """
        return self._stay(name, _api.campaign(name, options), work, cancel)

    def join(
        self,
        name: str,
        work: Callable[[Shard], object],
        *,
        value: str | None = None,
        cancel: Event | None = None,
    ) -> None:
        """Is a member of the group until `cancel`, and calls `work` in a thread for each shard."""
        request = _api.join(name, value)
        self._stay(name, request, lambda hold: serve(self._address, hold._state, work), cancel)

    def _stay(
        self, name: str, request: _api.Request, work: Callable[[Hold], T], cancel: Event | None
    ) -> T | None:
        again = False
        while not (cancel and cancel.is_set()):
            hold = None
            try:
                with open_hold(self._address, request, cancel) as hold:
                    result = work(hold)
                    if not hold.stopping:
                        return result
            except LeaseholdError as error:
                pause = pause_after(error, name, may_be_self=again and not hold)
                resume_at = time.monotonic() + pause
                # `cancel.wait` takes a lock, on which a signal handler's `set` could deadlock.
                while time.monotonic() < resume_at and not (cancel and cancel.is_set()):
                    time.sleep(CANCEL_POLL_SECONDS)
            again = True
        return None

    def state(self, name: str, *, key: str | None = None) -> LockState:
        return call(self._address, _api.read("locks", name, key), LockState._parse)

    def election(self, name: str) -> Election:
        return call(self._address, _api.read("elections", name), Election._parse)

    def group(self, name: str, *, key: str | None = None) -> Group:
        return call(self._address, _api.read("groups", name, key), Group._parse)
