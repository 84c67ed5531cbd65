from collections.abc import Sequence

from ._types import Holder, Json


class LeaseholdError(Exception):
    """A refusal, or the cause for which a hold's work must stop.

    `code` is the API's error code. `yield`, `cancelled` and `released` say why work must stop.
    """

    def __init__(
        self,
        code: str,
        message: str,
        reason: str | None = None,
        field: str | None = None,
        holders: Sequence[Holder] = (),
    ) -> None:
        # An exception is pickled as its `args`, as when it leaves a worker process.
        super().__init__(code, message)
        self.code = code
        self.message = message
        self.reason = reason
        self.field = field
        self.holders = holders

    def __str__(self) -> str:
        return self.message


class BusyError(LeaseholdError):
    """The lock is taken or suspended, and the wait ran out."""


class LostError(LeaseholdError):
    """The hold ended before its release. `reason` says why."""


class UnavailableError(LeaseholdError):
    """The sidecar can't be reached, or it can't reach the lock's store."""


_CLASSES: dict[str, type[LeaseholdError]] = {
    "busy": BusyError,
    "suspended": BusyError,
    "lost": LostError,
    "unavailable": UnavailableError,
}


def refusal(problem: Json) -> LeaseholdError:
    """The error for an error response, or for an event that ends a wait."""
    code, reason = problem.get("code") or "lost", problem.get("reason")
    detail = problem.get("detail") or f"The hold ended before it could be used ({reason})."
    holders = list(map(Holder._parse, problem.get("holders") or ()))
    return _CLASSES.get(code, LeaseholdError)(code, detail, reason, problem.get("field"), holders)


def invalid(field: str, detail: str) -> LeaseholdError:
    return LeaseholdError("invalid", f"{field}: {detail}", field=field)
