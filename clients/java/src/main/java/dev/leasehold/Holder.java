package dev.leasehold;

import java.math.BigInteger;

/**
 * One who has a lock, or waits for it. What doesn't apply is null, such as a waiter's token.
 *
 * @param kind {@code sidecar}, {@code foreign}, or {@code lock-delay} for a pause after a hold
 */
public record Holder(String identity, String mode, int priority, String value, String kind,
    BigInteger token, boolean durable, String owner, BoundTo boundTo) {
  static Holder of(Json json) {
    return new Holder(json.text("identity"), json.text("mode"), (int) json.number("priority"),
        json.text("value"), json.text("kind"), json.token(), json.flag("durable"),
        json.text("owner"), json.object("boundTo", BoundTo::of));
  }
}
