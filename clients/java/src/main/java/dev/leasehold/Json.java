package dev.leasehold;

import java.math.BigInteger;
import java.util.Collections;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.function.Function;
import java.util.stream.Collectors;

/** A JSON object. A field that is missing, or has another type, reads as null, zero or empty. */
record Json(Map<?, ?> fields) {
  static Json of(Object value) {
    return new Json(value instanceof Map<?, ?> map ? map : Map.of());
  }

  static String write(Object value) {
    if (value instanceof Map<?, ?> map) {
      return map.entrySet().stream()
          .map(entry -> write(entry.getKey()) + ":" + write(entry.getValue()))
          .collect(Collectors.joining(",", "{", "}"));
    }
    if (value instanceof List<?> list) {
      return list.stream().map(Json::write).collect(Collectors.joining(",", "[", "]"));
    }
    if (!(value instanceof String text)) {
      return String.valueOf(value);
    }
    StringBuilder quoted = new StringBuilder("\"");
    for (char c : text.toCharArray()) {
      // Half of a surrogate pair has no UTF-8, and would otherwise be sent as "?".
      if (c < ' ' || c == '"' || c == '\\' || Character.isSurrogate(c)) {
        quoted.append("\\u").append(Integer.toHexString(0x10000 + c), 1, 5);
      } else {
        quoted.append(c);
      }
    }
    return quoted.append('"').toString();
  }

  boolean has(String name) {
    return fields.get(name) != null;
  }

  String text(String name) {
    return fields.get(name) instanceof String text ? text : null;
  }

  double number(String name) {
    return fields.get(name) instanceof Double number ? number : 0;
  }

  boolean flag(String name) {
    return Boolean.TRUE.equals(fields.get(name));
  }

  BigInteger token() {
    return text("token") == null ? null : new BigInteger(text("token"));
  }

  <T> T object(String name, Function<Json, T> convert) {
    return has(name) ? convert.apply(of(fields.get(name))) : null;
  }

  <T> List<T> list(String name, Function<Json, T> convert) {
    return values(name, Object.class).stream().map(Json::of).map(convert).toList();
  }

  List<Integer> integers(String name) {
    return values(name, Double.class).stream().map(Double::intValue).toList();
  }

  <T> List<T> values(String name, Class<T> type) {
    List<?> values = fields.get(name) instanceof List<?> list ? list : List.of();
    return values.stream().filter(type::isInstance).map(type::cast).toList();
  }

  <T> Map<String, T> map(String name, Class<T> type) {
    Map<String, T> map = new LinkedHashMap<>();
    of(fields.get(name)).fields.forEach((key, value) -> {
      if (type.isInstance(value)) {
        map.put((String) key, type.cast(value));
      }
    });
    return Collections.unmodifiableMap(map);
  }
}
