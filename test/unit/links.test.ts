import { execFileSync } from 'node:child_process';
import { existsSync, readFileSync, writeFileSync } from 'node:fs';
import { dirname, join, resolve } from 'node:path';
import { parsers } from 'prettier/plugins/markdown';
import { expect, test } from 'vitest';
import { temporaryDirectory } from '../support/cleanup.ts';
import { ROOT } from '../support/processes.ts';

function flatten(node) {
  return [node, ...(node.children ?? []).flatMap(flatten)];
}

const parsed = new Map();

async function nodesOf(page: string) {
  if (!parsed.has(page)) {
    parsed.set(page, flatten(await parsers.markdown.parse(readFileSync(page, 'utf8'), {})));
  }
  return parsed.get(page);
}

/** The anchors that GitHub gives a page's headings. A repeated heading gets -1, -2 and so on. */
async function anchorsOf(page: string) {
  const anchors = new Set<string>();
  for (const heading of (await nodesOf(page)).filter(({ type }) => type === 'heading')) {
    const slug = flatten(heading)
      .map(({ value = '' }) => value)
      .join('')
      .toLowerCase()
      .replaceAll(/[^\p{L}\p{N}_ -]/gu, '')
      .replaceAll(' ', '-');
    let anchor = slug;
    for (let repeats = 1; anchors.has(anchor); repeats++) anchor = `${slug}-${repeats}`;
    anchors.add(anchor);
  }
  return anchors;
}

/** The page's relative links and images that lead to no file, or to no heading of a page. */
async function brokenLinks(page: string) {
  const broken: string[] = [];
  for (const { url } of await nodesOf(page)) {
    if (url === undefined || URL.canParse(url)) continue;
    const [path, anchor] = url.split('#').map(decodeURIComponent);
    const target = path ? resolve(dirname(page), path) : page;
    if (!existsSync(target)) broken.push(url);
    else if (anchor && target.endsWith('.md') && !(await anchorsOf(target)).has(anchor)) {
      broken.push(url);
    }
  }
  return broken;
}

test("every relative link and anchor in the repository's Markdown resolves", async () => {
  const list = ['ls-files', '-z', '--cached', '--others', '--exclude-standard', '*.md'];
  const pages = execFileSync('git', list, { cwd: ROOT, encoding: 'utf8' })
    .split('\0')
    .filter((page) => page && existsSync(join(ROOT, page)));
  expect(pages).toEqual(expect.arrayContaining(['README.md', 'docs/concepts.md']));

  const broken: string[] = [];
  for (const page of pages) {
    for (const url of await brokenLinks(join(ROOT, page))) broken.push(`${page}: ${url}`);
  }
  expect(broken).toEqual([]);
});

test('a missing file, image or heading is reported, and text in code is not', async () => {
  const directory = temporaryDirectory();
  const page = join(directory, 'page.md');
  writeFileSync(join(directory, 'other.md'), "# A lock's `state`\n\n# Twice\n\n# Twice\n");
  const blocks = [
    '# Here',
    '[a](#here) [b](other.md#a-locks-state) [c](other.md#twice-1) [d](https://example.com/x.md)',
    '[e](gone.md) ![f](gone.svg) [a link on\ntwo lines](other.md#twice-2) `[g](code.md)`',
    '| A table |\n| --- |\n| [h](#comment) |',
    '```sh\n# comment\n[i](code.md)\n```',
    '[j]: defined.md',
  ];
  writeFileSync(page, blocks.join('\n\n'));
  expect(await brokenLinks(page)).toEqual([
    'gone.md',
    'gone.svg',
    'other.md#twice-2',
    '#comment',
    'defined.md',
  ]);
});
