package dev.leasehold;

import java.util.List;

/**
 * What observers see of a group. It gives no right to act.
 *
 * @param unowned the shards that no member has
 * @param shard the key's shard, or null if no key was given
 * @param owner the member that has that shard, or null
 */
public record GroupState(int shards, List<Member> members, List<Integer> unowned, Integer shard,
    Member owner, boolean stale) {
  /**
   * One member of a group.
   *
   * @param draining true while it gives its shards back, and gets no more
   */
  public record Member(String identity, String value, List<Integer> shards, boolean draining) {
    static Member of(Json json) {
      return new Member(json.text("identity"), json.text("value"), json.integers("shards"),
          json.flag("draining"));
    }
  }

  static GroupState of(Json json) {
    return new GroupState((int) json.number("shards"), json.list("members", Member::of),
        json.integers("unowned"), json.has("shard") ? (int) json.number("shard") : null,
        json.object("owner", Member::of), json.flag("stale"));
  }
}
