package dev.leasehold;

import java.util.List;
import java.util.Map;

/**
 * What observers see of a lock. It gives no right to act.
 *
 * @param stale true in a watch while the sidecar can't be sure that its view is current
 */
public record LockState(boolean declared, Map<String, Object> policy, List<Holder> holders,
    List<Holder> waiters, Map<String, String> data, boolean stale) {
  static LockState of(Json json) {
    return new LockState(json.flag("declared"), json.map("policy", Object.class),
        json.list("holders", Holder::of), json.list("waiters", Holder::of),
        json.map("data", String.class), json.flag("stale"));
  }
}
