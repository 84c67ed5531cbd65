package dev.leasehold;

/**
 * The object with which a durable hold ends.
 *
 * @param kind {@code Node}, {@code Pod} or {@code Job}
 * @param uid may be null
 */
public record BoundTo(String kind, String name, String uid) {
  /** Names an object whose uid the operator is to look up. */
  public BoundTo(String kind, String name) {
    this(kind, name, null);
  }

  static BoundTo of(Json json) {
    return new BoundTo(json.text("kind"), json.text("name"), json.text("uid"));
  }
}
