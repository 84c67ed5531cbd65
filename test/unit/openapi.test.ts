import { Validator } from '@seriousme/openapi-schema-validator';
import { expect, test } from 'vitest';
import { openApiDocument } from '../../scripts/openapi/document.ts';
import committed from '../../src/sidecar/openapi.json' with { type: 'json' };
import { expectDescribed } from '../support/conformance.ts';

test('the committed document is what `npm run generate:openapi` makes', () => {
  expect(committed).toEqual(JSON.parse(JSON.stringify(openApiDocument())));
});

test('it is valid OpenAPI 3.1', async () => {
  const validator = new Validator();
  expect(await validator.validate(structuredClone(committed))).toEqual({ valid: true });
  expect(validator.version).toBe('3.1');
});

test.for([
  [200, { event: 'yield', reason: 'revoked' }, /graceMs/],
  [200, { event: 'lost', reason: 'bored' }, /allowed values/],
  [200, { event: 'ping', extra: 1 }, /additional properties/],
  [418, {}, /status is not described/],
  [503, {}, /Retry-After/],
] as const)('the check of real answers refuses %d %j', ([status, body, message]) => {
  const headers = { 'content-type': 'application/x-ndjson' };
  const head = { method: 'POST', path: '/v1/locks/x/hold/', status, headers };
  expect(() => expectDescribed(head)(body)).toThrow(message);
});
