package dev.leasehold;

import java.util.List;

/**
 * What followers see of an election. A leader relies on its hold.
 *
 * @param leader an identity, or null. It may lag behind
 */
public record ElectionState(String leader, String value, List<String> candidates, boolean stale) {
  static ElectionState of(Json json) {
    return new ElectionState(json.text("leader"), json.text("value"),
        json.values("candidates", String.class), json.flag("stale"));
  }
}
