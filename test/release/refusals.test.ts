import { existsSync, rmSync } from 'node:fs';
import { expect, test } from 'vitest';
import { VERSION, newCheckout } from './checkout.ts';

test('without a licence a release builds, and is published nowhere', async () => {
  const checkout = newCheckout();
  async function expectBuild() {
    rmSync(checkout.out, { recursive: true, force: true });
    const { code, stderr } = await checkout.build();
    expect(code, stderr).toBe(0);
  }
  async function expectRefusal(reason: string) {
    const stderr = expect.stringMatching(`nothing is published without a licence: .*${reason}`);
    for (const place of ['registry', 'npm', 'github']) {
      expect(await checkout.publish(place)).toMatchObject({ code: 1, stderr, calls: [] });
    }
  }

  await expectBuild();
  await expectRefusal('no LICENSE file');
  checkout.addLicenseFile('');
  await expectRefusal('an empty one');
  checkout.addLicenseFile();
  await expectRefusal('built without LICENSE');
  await expectBuild();
  await expectRefusal('package.json names none');
});

test('a tag that differs from the version is refused, with each place to change', async () => {
  const checkout = newCheckout();
  const all = await checkout.build({ GITHUB_REF_NAME: 'v999.0.0-rc.1' });
  expect(all.code).toBe(1);
  expect(all.stderr.split('\n').filter((line) => line.includes(VERSION))).toHaveLength(8);

  checkout.edit('guard/main.go', (text) => text.replace(`"${VERSION}"`, '"0.0.1"'));
  expect(await checkout.build()).toMatchObject({
    code: 1,
    stderr: `error: the tag is v${VERSION}, but\n  guard/main.go has const version = "0.0.1"\n`,
  });
  expect(existsSync(checkout.out)).toBe(false);
});

test('a tag or a repository of another form is refused by its name', async () => {
  const checkout = newCheckout();
  const tags = ['', 'main', VERSION, 'v1.2', 'v01.2.3', 'v1.2.3+4', 'v1.2.3-$(true)', 'v1.2.3\n'];
  for (const [name, value] of [
    ...tags.map((tag) => ['GITHUB_REF_NAME', tag]),
    ['GITHUB_REPOSITORY', 'leasehold'],
    ['IMAGE_REGISTRY', ''],
  ]) {
    const stderr = expect.stringContaining(`${name} must be like`);
    expect(await checkout.build({ [name]: value })).toMatchObject({ code: 1, stderr });
  }
});
