"""What both Python drivers write, and how they read a command's options."""

import dataclasses
import itertools
import json
import re
import threading
import traceback

from leasehold import LeaseholdError, LockState

_output = threading.Lock()
_numbers = itertools.count()
holds = {}


def say(command, event, **fields):
    with _output:
        print(json.dumps({"id": command["id"], "event": event, **fields}), flush=True)


def options_of(command):
    rest = {k: v for k, v in command.items() if k not in ("id", "op", "url", "name", "locks")}
    if rest.get("token"):
        rest["token"] = int(rest["token"])
    return {re.sub("[A-Z]", lambda it: f"_{it[0].lower()}", k): v for k, v in rest.items()}


def identities(holders):
    return [holder.identity for holder in holders]


def describe_error(error):
    if not isinstance(error, LeaseholdError):
        return {"code": "bug", "message": "".join(traceback.format_exception(error))}
    return {**vars(error), "holders": identities(error.holders)}


def describe(result):
    if isinstance(result, LockState):
        holders, waiters = identities(result.holders), identities(result.waiters)
        return {"holders": holders, "waiters": waiters, "data": result.data}
    if hasattr(result, "remaining"):
        return {"token": str(result.token), "data": result.data, "ms": result.remaining() * 1000}
    return dataclasses.asdict(result) if result else {}


def register(hold):
    """Returns the fields of the hold's `granted` event."""
    fields = {"hold": f"hold-{next(_numbers)}", "token": str(hold.token)}
    holds[fields["hold"]] = hold
    if hasattr(hold, "number"):
        return {**fields, "shard": hold.number}
    locks = [{"name": name, "token": str(token)} for (name, _), token in hold.tokens.items()]
    return {**fields, "key": hold.key, "mode": hold.mode, "data": hold.data, "locks": locks}
