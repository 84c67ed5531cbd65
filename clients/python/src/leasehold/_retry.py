import logging

from ._api import RETRY_SECONDS
from ._errors import LeaseholdError

_log = logging.getLogger("leasehold")


def pause_after(error: LeaseholdError, name: str, *, may_be_self: bool) -> float:
    """How long `lead` or `join` waits before it tries again. Raises an error that won't pass."""
    if error.code in ("yield", "cancelled"):
        return 0.0
    # `busy` may only mean that the sidecar has yet to notice that the app's last campaign is over.
    if error.code in ("unavailable", "too-many", "lost") or (error.code == "busy" and may_be_self):
        _log.warning("Asking for %s again in %g s: %s", name, RETRY_SECONDS, error)
        return RETRY_SECONDS
    raise error
