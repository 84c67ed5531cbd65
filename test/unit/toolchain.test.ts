import { createHash } from 'node:crypto';
import { once } from 'node:events';
import * as fs from 'node:fs';
import { createServer } from 'node:http';
import type { AddressInfo } from 'node:net';
import { dirname, join } from 'node:path';
import { describe, expect, test } from 'vitest';
import { cacheDirectory, findProgram, onPath } from '../../src/toolchain/programs.js';
import { onCleanUp, output, temporaryDirectory } from '../support/index.ts';

const printing = (version: string) => `#!/bin/sh\necho tool v${version}\n`;
const digest = (data: string | Buffer, algorithm = 'sha256') =>
  createHash(algorithm).update(data).digest('hex');

function writeProgram(file: string, script: string) {
  fs.mkdirSync(dirname(file), { recursive: true });
  fs.writeFileSync(file, script, { mode: 0o755 });
  return file;
}

/** A machine with an empty PATH and cache, and a catalog of one program, `tool`, served locally. */
async function machine(files: Record<string, string | Buffer> = {}, release = {}) {
  const requests: string[] = [];
  const server = createServer(({ url = '' }, response) => {
    requests.push(url);
    response.statusCode = url in files ? 200 : 404;
    response.end(files[url]);
  }).listen(0, '127.0.0.1');
  await once(server, 'listening');
  onCleanUp(() => server.close());
  const base = `http://127.0.0.1:${(server.address() as AddressInfo).port}`;
  const { path, binDir } = { path: '/tool', binDir: undefined, ...release };
  const home = temporaryDirectory();
  const env = { HOME: home, PATH: join(home, 'bin'), KUBEBUILDER_ASSETS: join(home, 'assets') };
  const tool = { name: 'tools', version: '1.10.2', oldest: '1.9', programs: { tool: [] } };
  const catalog = [
    { ...tool, release: () => ({ url: base + path, checksumsUrl: `${base}/sums`, binDir }) },
  ];
  const progress: string[] = [];
  const find = () => findProgram('tool', { env, catalog, report: (line) => progress.push(line) });
  return { env, find, requests, progress, cached: () => fs.readdirSync(cacheDirectory(env)) };
}

const PROGRAM = printing('1.10.2');
const PUBLISHED = { '/tool': PROGRAM, '/sums': digest(PROGRAM) };

describe('a program on the machine', () => {
  test('is used if it is recent enough, from KUBEBUILDER_ASSETS before PATH', async () => {
    const { env, find, requests } = await machine();
    const onThePath = writeProgram(join(env.PATH, 'tool'), printing('1.10.0'));
    expect(await find()).toBe(onThePath);
    const asset = writeProgram(join(env.KUBEBUILDER_ASSETS, 'tool'), printing('1.9.0'));
    expect(await find()).toBe(asset);
    expect(requests).toEqual([]);
  });

  test.each([printing('1.8.30'), '#!/bin/sh\necho 2.0.0; exit 1\n'])(
    'is passed over if it is old or broken',
    async (script) => {
      const { env, find } = await machine(PUBLISHED);
      writeProgram(join(env.PATH, 'tool'), script);
      expect(await output(await find(), [])).toBe('tool v1.10.2\n');
    },
  );
});

describe('conda', () => {
  test('is asked for the pinned version from conda-forge alone, before any download', async () => {
    const { env, find, requests } = await machine(PUBLISHED);
    const [mkdir] = onPath('mkdir');
    const install = `${mkdir} -p "$8/bin" && echo "$@" > "$8/bin/tool"`;
    writeProgram(join(env.PATH, 'mamba'), `#!/bin/sh\n${install}\n`);
    expect(fs.readFileSync(await find(), 'utf8')).toMatch(
      /^create .*--override-channels --channel conda-forge --prefix \S+ tools=1.10.2\n$/,
    );
    expect(requests).toEqual([]);
  });

  test('gives way to the download when it fails', async () => {
    const { env, find } = await machine(PUBLISHED);
    writeProgram(join(env.PATH, 'micromamba'), '#!/bin/sh\nexit 1\n');
    expect(await output(await find(), [])).toBe('tool v1.10.2\n');
  });
});

describe('a release download', () => {
  test('shows progress, and happens once', async () => {
    const { find, requests, progress } = await machine(PUBLISHED);
    expect(await find()).toBe(await find());
    expect(requests).toEqual(['/sums', '/tool']);
    expect(progress).toEqual([expect.stringContaining('Downloading'), '  tool: 100%']);
  });

  test.each(['sha256', 'sha512'])('is unpacked, after a check in a %s list', async (algorithm) => {
    const source = temporaryDirectory();
    writeProgram(join(source, 'tool-1', 'bin', 'tool'), PROGRAM);
    await output('tar', ['-czf', 'tool.tar.gz', 'tool-1'], { cwd: source });
    const archive = fs.readFileSync(join(source, 'tool.tar.gz'));
    const sums = `${digest('')}  other-tool.tar.gz\n${digest(archive, algorithm)} *tool.tar.gz\n`;
    const { find } = await machine(
      { '/tool.tar.gz': archive, '/sums': sums },
      { path: '/tool.tar.gz', binDir: 'tool-1/bin' },
    );
    expect(await output(await find(), [])).toBe('tool v1.10.2\n');
  });

  test.each([
    [{ ...PUBLISHED, '/tool': printing('6.6.6') }, 'does not match its published checksum'],
    [{ ...PUBLISHED, '/sums': '<html>Sign in</html>' }, 'has no checksum for tool'],
    [{ '/tool': PROGRAM }, '/sums: HTTP 404'],
    [{ '/sums': digest(PROGRAM) }, '/tool: HTTP 404'],
  ])('that goes wrong names the cause and leaves nothing (%#)', async (files, cause) => {
    const { find, cached } = await machine(files);
    const { message } = await find().catch((error) => error);
    expect(message).toContain(cause);
    expect(message).toMatch(/^can't find or install tool .* Put version 1.9 or later on PATH.$/);
    expect(cached()).toEqual([]);
  });

  test('by several processes at once leaves one copy', async () => {
    const { find, cached } = await machine(PUBLISHED);
    expect(new Set(await Promise.all([find(), find(), find()])).size).toBe(1);
    expect(cached()).toHaveLength(2);
  });

  test('is made again after its files were deleted', async () => {
    const { find } = await machine(PUBLISHED);
    fs.rmSync(dirname(fs.realpathSync(await find())), { recursive: true });
    expect(await output(await find(), [])).toBe('tool v1.10.2\n');
  });
});
