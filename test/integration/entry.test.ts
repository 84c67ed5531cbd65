import { expect, test } from 'vitest';
import { executable, run } from '../support/index.ts';

test('on too old a Node, the executable says so in one line', async () => {
  const pretend = `Object.defineProperty(process.versions, 'node', { value: '20.19.0' })`;
  const args = [`--import=data:text/javascript,${pretend}`, executable(), 'sidecar'];
  expect(await run(process.execPath, args)).toEqual({
    code: 1,
    stdout: '',
    stderr: expect.stringMatching(/^leasehold needs Node 24 or later, and this is v[\d.]+\.\n$/),
  });
});
