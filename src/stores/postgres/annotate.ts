import type { QueryArrayConfig } from 'pg';
import { ANNOTATIONS_START, type AnnotateCall } from '../driver.ts';
import { NOTIFIED_BYTES } from './schema.ts';

/** Matches one JSON string. */
const JSON_STRING = String.raw`"(?:[^"\\]|\\.)*"`;

/**
 * This is a statement and not a function, so that it works on an earlier release's tables, and for
 * a user who may not create anything. After waiting for another writer, it edits that writer's row.
 */
const ANNOTATE = `
WITH changed AS (
  UPDATE leasehold_keys k SET version = greatest(k.version, s.base) + 1, document = CASE
      WHEN strpos(k.document, $7) > 0
        THEN replace(k.document, substring(k.document FROM $9::text), $7 || $8)
      WHEN strpos(k.document, '${ANNOTATIONS_START}}') > 0
        THEN replace(k.document, '${ANNOTATIONS_START}', '${ANNOTATIONS_START}' || $7 || $8)
      ELSE replace(k.document, '${ANNOTATIONS_START}', '${ANNOTATIONS_START}' || $7 || $8 || ',')
    END
    FROM leasehold_spaces s
    WHERE s.space = $1 AND s.id = $2 AND s.run = $3 AND $3 = leasehold_run() AND s.pin = $4::numeric
      AND k.space = $1 AND k.key = $5 AND k.uid = $6::numeric
      AND strpos(k.document, '${ANNOTATIONS_START}') > 0
      AND (strpos(k.document, $7) = 0 OR k.document ~ $9::text)
    RETURNING k.version, k.uid, k.document, k.watched_until
)
SELECT 'annotated', version, uid, document,
    CASE WHEN watched_until > now() THEN pg_notify($10, CASE
      WHEN octet_length(document) > ${NOTIFIED_BYTES} THEN ''
      ELSE concat_ws(' ', version, uid, document)
    END) END
  FROM changed`;

/** The query gives one row if it has set the annotation, and otherwise none. */
export function annotateQuery(call: AnnotateCall): QueryArrayConfig {
  const { guard, key, uid, label, value, channel } = call;
  const { space, id, run, pin } = guard;
  const existing = label.replaceAll(/\W/g, String.raw`\$&`) + JSON_STRING;
  return {
    name: 'leasehold_annotate',
    text: ANNOTATE,
    values: [space, id, run, pin, key, uid, label, value, existing, channel],
    rowMode: 'array',
  };
}
