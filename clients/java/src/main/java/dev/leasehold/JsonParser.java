package dev.leasehold;

import java.io.IOException;
import java.util.ArrayList;
import java.util.HexFormat;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.regex.Matcher;
import java.util.regex.Pattern;

/** Reads JSON, for which the JDK has no parser. */
final class JsonParser {
  private static final int MAX_DEPTH = 200;
  private static final Pattern LITERAL =
      Pattern.compile("true|false|null|-?(0|[1-9]\\d*)(\\.\\d+)?([eE][-+]?\\d+)?");

  private final String text;
  private int at;

  private JsonParser(String text) {
    this.text = text;
  }

  static Json parse(String text) throws IOException {
    JsonParser parser = new JsonParser(text);
    try {
      if (parser.value(0) instanceof Map<?, ?> map && text.substring(parser.at).isBlank()) {
        return new Json(map);
      }
    } catch (IndexOutOfBoundsException | IllegalArgumentException cause) {
      throw new IOException("its answer is not JSON", cause);
    }
    throw new IOException("its answer is not a JSON object");
  }

  private Object value(int depth) {
    require(depth < MAX_DEPTH);
    if (take('"')) {
      return string();
    }
    if (take('[')) {
      List<Object> list = new ArrayList<>();
      while (!take(']')) {
        require(list.isEmpty() || take(','));
        list.add(value(depth + 1));
      }
      return list;
    }
    if (take('{')) {
      Map<String, Object> map = new LinkedHashMap<>();
      while (!take('}')) {
        require((map.isEmpty() || take(',')) && take('"'));
        String name = string();
        require(take(':'));
        map.put(name, value(depth + 1));
      }
      return map;
    }
    Matcher literal = LITERAL.matcher(text).region(at, text.length());
    require(literal.lookingAt());
    at = literal.end();
    return switch (literal.group()) {
      case "null" -> null;
      case "true", "false" -> Boolean.valueOf(literal.group());
      default -> Double.valueOf(literal.group());
    };
  }

  private String string() {
    StringBuilder string = new StringBuilder();
    for (char c = text.charAt(at++); c != '"'; c = text.charAt(at++)) {
      if (c != '\\') {
        string.append(c);
      } else if (text.charAt(at++) == 'u') {
        at += 4;
        string.append((char) HexFormat.fromHexDigits(text, at - 4, at));
      } else {
        string.append("\"\\/\b\f\n\r\t".charAt("\"\\/bfnrt".indexOf(text.charAt(at - 1))));
      }
    }
    return string.toString();
  }

  /** Skips white space, and then the character if it comes next. */
  private boolean take(char expected) {
    while (" \t\r\n".indexOf(text.charAt(at)) >= 0) {
      at++;
    }
    if (text.charAt(at) != expected) {
      return false;
    }
    at++;
    return true;
  }

  private void require(boolean condition) {
    if (!condition) {
      throw new IllegalArgumentException("unexpected text at " + at);
    }
  }
}
