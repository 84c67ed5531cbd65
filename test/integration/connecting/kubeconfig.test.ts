import { describe, test } from 'vitest';
import { stringify } from 'yaml';
import {
  CA_DATA,
  EXEC_VERSION,
  MAIN,
  PLAIN,
  type Setup,
  config,
  expectBothRefuse,
  expectSameCall,
  pluginUser,
  printCredential,
} from './compare.ts';
import { CLUSTER_CA, ROOT_CA, SIBLING_CA, clientCertificate } from './pki.ts';
import { PORT, SERVER } from './servers.ts';

type Row = [name: string, setup: Setup, expected: object];

const USUAL = { server: 'main', namespace: 'team', authorization: 'Bearer one' };
const OTHER = `https://127.0.0.1:${PORT.other}`;
const IPV6 = `https://[::1]:${PORT.ipv6}`;
const MISNAMED = `https://[::1]:${PORT.misnamed}`;
const YAML = stringify(config(), { lineWidth: 0 });
const NO_CA = { 'certificate-authority-data': undefined };
const ALICE = await clientCertificate('alice');
const AS_ALICE = {
  'client-certificate-data': btoa(ALICE.cert),
  'client-key-data': btoa(ALICE.key),
};

const cluster = (fields: object, files = {}): Setup => ({
  config: config({ cluster: fields }),
  files,
});
const user = (fields: object, files = {}): Setup => ({ config: config({ user: fields }), files });
const edited = (from: string | RegExp, to: string, head = ''): Setup => ({
  config: head + YAML.replace(from, to),
});

/** Puts `lines` in place of the context's namespace, with two anchors to merge from. */
const inContext = (...lines: string[]) =>
  edited(
    'namespace: team',
    lines.join('\n      '),
    'x-a: &a {namespace: first}\nx-b: &b {namespace: second}\nx-c: &c {<<: *a}\nx-d: &d {unknown: 1}\n',
  );

const insecure = (word: string) =>
  edited(/certificate-authority-data: .*/, `insecure-skip-tls-verify: ${word}`);

const SPELLINGS: Row[] = [
  ['YAML', { config: YAML }, USUAL],
  ['JSON', { config: config() }, USUAL],
  ['JSON indented by tabs', { config: JSON.stringify(config(), null, '\t') }, USUAL],
  ['CRLF', { config: YAML.replaceAll('\n', '\r\n') }, USUAL],
  ['CR', { config: YAML.replaceAll('\n', '\r') }, USUAL],
  ['a byte order mark', { config: `\uFEFF${YAML}` }, USUAL],
  ['UTF-16, as PowerShell writes it', { config: Buffer.from(`\uFEFF${YAML}`, 'utf16le') }, USUAL],
  ['document markers', { config: `%YAML 1.1\n---\n${YAML}...\n` }, USUAL],
  ['a second document', { config: `${YAML}---\ncurrent-context: other\n` }, USUAL],
  ['no apiVersion or kind', edited(/^apiVersion.*\nkind.*\n/, ''), USUAL],
  ['a repeated key', inContext('namespace: old', 'namespace: team'), USUAL],
  ['a repeated current-context', { config: `current-context: old\n${YAML}` }, USUAL],
  ['an alias', edited('namespace: team', 'namespace: *n', 'x: &n team\n'), USUAL],
  ['hundreds of aliases', { config: `x: &n {a: b}\ny1: [${'*n, '.repeat(300)}]\n${YAML}` }, USUAL],
  ['a merge key', inContext('<<: *a'), { namespace: 'first' }],
  ['a merge key within a merge key', inContext('<<: *c'), { namespace: 'first' }],
  ['a merge key with a list', inContext('<<: [*b, *a]'), { namespace: 'second' }],
  ['two merge keys', inContext('<<: *a', '<<: *d'), { namespace: 'first' }],
  ['two merge keys that disagree', inContext('<<: *a', '<<: *b'), { namespace: 'second' }],
  ['a key below a merge key', inContext('<<: *a', 'namespace: team'), USUAL],
  ['a key above a merge key', inContext('namespace: team', '<<: *a'), { namespace: 'first' }],
  [
    'a namespace that looks like a date',
    inContext('namespace: 2024-01-01'),
    { namespace: '2024-01-01' },
  ],
  ['a quoted number', inContext('namespace: "007"'), { namespace: '007' }],
  ...['', '""', 'null', '~'].map((value): Row => [
    `namespace: ${value}`,
    inContext(`namespace: ${value}`),
    { namespace: 'default' },
  ]),
  ['a key in the wrong case', inContext('Namespace: team'), { namespace: 'default' }],
  [
    'empty fields',
    user({ token: 'one', exec: null, 'as-groups': null, as: '', tokenFile: '' }),
    USUAL,
  ],
  [
    'base64 in several lines',
    cluster({ 'certificate-authority-data': CA_DATA.replaceAll(/.{60}/g, '$&\n') }),
    USUAL,
  ],
  ...['true', 'True', 'yes', 'ON', 'y'].map((word): Row => [
    `insecure-skip-tls-verify: ${word}`,
    insecure(word),
    USUAL,
  ]),
];

const SECOND = config({
  cluster: { server: OTHER },
  user: { token: 'two' },
  context: { namespace: 'second' },
});
const FROM_SECOND = { server: 'other', namespace: 'second', authorization: 'Bearer two' };
const listed = (KUBECONFIG: string, files = {}): Setup => ({
  config: YAML,
  files: { a: YAML, b: SECOND, ...files },
  env: { KUBECONFIG },
});

const FILES: Row[] = [
  ['the first of two files', listed('~/b:~/a'), FROM_SECOND],
  ['missing, empty and repeated entries', listed(':~/lost::~/b:~/b:'), FROM_SECOND],
  ['an empty file first', listed('~/e:~/b', { e: '' }), FROM_SECOND],
  ['a file of comments first', listed('~/e:~/b', { e: '# nothing\n' }), FROM_SECOND],
  ['an empty KUBECONFIG', listed(''), USUAL],
  ['a KUBECONFIG that lists nothing', listed(':'), { server: 'plain', namespace: 'default' }],
  [
    'a user from one file, a cluster from the next',
    listed('~/u:~/b', { u: { users: config().users, clusters: null, 'current-context': '' } }),
    { ...FROM_SECOND, authorization: 'Bearer one' },
  ],
  [
    'an entry is taken whole',
    listed('~/c:~/b', { c: config({ context: { namespace: undefined } }) }),
    { namespace: 'default' },
  ],
  ['--kubeconfig', { ...listed('~/a'), kubeconfig: '~/b' }, FROM_SECOND],
  ['empty flags', { ...listed('~/b'), kubeconfig: '', context: '' }, FROM_SECOND],
  ['--context', { config: { ...config(), 'current-context': 'gone' }, context: 'main' }, USUAL],
  [
    'paths start from the file that has them',
    listed('~/x/u:~/y/c', {
      'x/u': { users: [{ name: 'u', user: { tokenFile: 'secret' } }] },
      'x/secret': 'one\n',
      'y/c': config({ cluster: { ...NO_CA, 'certificate-authority': '../ca' } }),
      ca: CLUSTER_CA.cert,
    }),
    USUAL,
  ],
  ['KUBERNETES_MASTER without a file', {}, { server: 'plain', namespace: 'default' }],
  [
    'KUBERNETES_MASTER for a cluster with no server',
    { ...cluster({ server: '' }), env: { KUBERNETES_MASTER: OTHER } },
    { ...USUAL, server: 'other' },
  ],
  [
    'POD_NAMESPACE outside a pod',
    { ...inContext(''), env: { POD_NAMESPACE: 'pod' } },
    { namespace: 'default' },
  ],
];

const trusting = (pem: string) => cluster({ 'certificate-authority-data': btoa(pem) });
const NO_CREDENTIALS = { server: 'plain', authorization: null };

const SERVERS: Row[] = [
  ['an intermediate CA', trusting(CLUSTER_CA.cert), USUAL],
  ['the root CA', trusting(ROOT_CA.cert), USUAL],
  ["the server's own certificate", trusting(SERVER.cert), USUAL],
  [
    'a bundle with comments',
    trusting(`# old\n${SIBLING_CA.cert}\nnew:\n${CLUSTER_CA.cert}`.replaceAll('\n', '\r\n')),
    USUAL,
  ],
  ['a path', cluster({ server: `${MAIN}/k8s/c-1/` }), { prefix: '/k8s/c-1' }],
  ['a path and a query', cluster({ server: `${MAIN}/k8s?a=b` }), { prefix: '/k8s' }],
  ['a scheme in capitals', cluster({ server: MAIN.toUpperCase() }), USUAL],
  ['a name', cluster({ server: `https://localhost:${PORT.main}` }), { announced: 'localhost' }],
  ['an IPv6 address', cluster({ server: IPV6 }), { server: 'ipv6', announced: null }],
  [
    'tls-server-name',
    cluster({ server: MISNAMED, 'tls-server-name': 'elsewhere.example.test' }),
    { announced: 'elsewhere.example.test' },
  ],
  [
    'an address as tls-server-name',
    cluster({ server: MISNAMED, 'tls-server-name': 'fd00:0::99' }),
    { server: 'misnamed', announced: null },
  ],
  ['no scheme', cluster({ ...NO_CA, server: `127.0.0.1:${PORT.plain}` }), NO_CREDENTIALS],
  [
    'a password in the URL',
    cluster({ server: MAIN.replace('//', '//bob:p%40ss@') }),
    { authorization: `Basic ${btoa('bob:p@ss')}` },
  ],
  ...Object.entries({
    token: { token: 'one' },
    password: { username: 'bob', password: 'secret' },
    plugin: pluginUser('exit 1'),
  }).map(([name, fields]): Row => [
    `http:// gets no ${name}`,
    { config: config({ cluster: { server: PLAIN }, user: fields }) },
    NO_CREDENTIALS,
  ]),
  [
    'http:// needs no user',
    { config: config({ cluster: { server: PLAIN }, context: { user: 'gone' } }) },
    NO_CREDENTIALS,
  ],
  [
    'http:// is told whom to impersonate',
    { config: config({ cluster: { server: PLAIN }, user: { as: 'bob' } }) },
    { 'impersonate-user': ['bob'] },
  ],
];

const ISSUES_ONE = printCredential({ token: 'one' });

const USERS: Row[] = [
  [
    'tokenFile beats token',
    user({ token: 'old', tokenFile: 't' }, { '.kube/t': 'one\r\n' }),
    USUAL,
  ],
  [
    'token stands in for an empty tokenFile',
    user({ token: 'one', tokenFile: 't' }, { '.kube/t': '' }),
    USUAL,
  ],
  ['token stands in for a missing tokenFile', user({ token: 'one', tokenFile: 'lost' }), USUAL],
  [
    'a password',
    user({ username: 'bob', password: 'a:b' }),
    { authorization: `Basic ${btoa('bob:a:b')}` },
  ],
  ['a certificate', user(AS_ALICE), { certificate: 'CN=alice', authorization: null }],
  [
    'a certificate and its key in one file',
    user(
      { 'client-certificate': 'both', 'client-key': 'both' },
      { '.kube/both': ALICE.key + ALICE.cert },
    ),
    { certificate: 'CN=alice' },
  ],
  [
    'a certificate and a token',
    user({ ...AS_ALICE, token: 'one' }),
    { ...USUAL, certificate: 'CN=alice' },
  ],
  [
    'every impersonation field',
    user({
      token: 'one',
      as: 'Zoë 李',
      'as-uid': '42',
      'as-groups': ['dev', 'a, b', 'équipe'],
      'as-user-extra': { 'example.test/Scope (all)': ['read', 'write'], '100%': ['é'] },
    }),
    {
      'impersonate-user': ['Zoë 李'],
      'impersonate-uid': ['42'],
      'impersonate-group': ['dev', 'a, b', 'équipe'],
      'impersonate-extra-100%25': ['é'],
    },
  ],
  ['a plugin', user(pluginUser(ISSUES_ONE)), USUAL],
  [
    'a plugin beside the file',
    user(
      { exec: { apiVersion: EXEC_VERSION, command: './bin/p', args: null, env: null } },
      { '.kube/bin/p': `#!/bin/sh\n${ISSUES_ONE}` },
    ),
    USUAL,
  ],
  [
    "a plugin's environment",
    {
      ...user(
        pluginUser(`[ "$A$B" = outerinner ] && ${ISSUES_ONE}`, {
          env: [{ name: 'B', value: 'inner' }],
        }),
      ),
      env: { A: 'outer', B: 'outer' },
    },
    USUAL,
  ],
  ['a plugin that reads its input', user(pluginUser(`cat; ${ISSUES_ONE}`)), USUAL],
  [
    'a plugin that answers in YAML',
    user(
      pluginUser(
        `printf 'apiVersion: ${EXEC_VERSION}\\nkind: ExecCredential\\nstatus: {token: one}'`,
      ),
    ),
    USUAL,
  ],
  [
    'a plugin that gives a certificate',
    user(
      pluginUser(printCredential({ clientCertificateData: ALICE.cert, clientKeyData: ALICE.key })),
    ),
    { certificate: 'CN=alice' },
  ],
  [
    'a plugin and impersonation',
    user({ ...pluginUser(ISSUES_ONE), as: 'bob' }),
    { ...USUAL, 'impersonate-user': ['bob'] },
  ],
  ['a token beats a plugin', user({ ...pluginUser('exit 1'), token: 'one' }), USUAL],
  [
    'a certificate beats a plugin',
    user({ ...pluginUser(ISSUES_ONE), ...AS_ALICE }),
    { certificate: 'CN=alice', authorization: null },
  ],
];

describe.concurrent.each(Object.entries({ SPELLINGS, FILES, SERVERS, USERS }))(
  'Leasehold makes the call that kubectl makes: %s',
  (_, rows) => {
    test.each(rows)('%s', (_name, setup, expected) => expectSameCall(setup, expected));
  },
);

test.concurrent.each<[string, Setup, string]>([
  ['another CA under the same root', trusting(SIBLING_CA.cert), 'certificate'],
  ['no CA', cluster(NO_CA), 'certificate'],
  ['insecure-skip-tls-verify: no', insecure('no'), 'certificate'],
  ['a certificate for another address', cluster({ server: MISNAMED }), 'not ::1'],
  [
    'a certificate for another name',
    cluster({ 'tls-server-name': 'wrong.example.test' }),
    'wrong.example.test',
  ],
  ['groups without a user', user({ token: 'one', 'as-groups': ['dev'] }), 'need "as"'],
  [
    'one group that is no list',
    user({ token: 'one', as: 'bob', 'as-groups': 'dev' }),
    'as-groups must be a list',
  ],
  ['a list for a namespace', inContext('namespace: [team]'), 'namespace must be text'],
  ['a merge key with no mapping', inContext('<<: team'), 'must name one or more mappings'],
  [
    'two contexts of one name',
    { config: { ...config(), contexts: [...config().contexts, ...SECOND.contexts] } },
    'two contexts are named "main"',
  ],
  ['an unknown context', { config: YAML, context: 'typo' }, 'no context named "typo"'],
  ['an unknown user', { config: config({ context: { user: 'typo' } }) }, 'no user named "typo"'],
  ['a broken second file', listed('~/a:~/x', { x: 'a: [' }), 'cannot read the kubeconfig'],
  [
    'a plugin that is missing',
    user(pluginUser('', { command: 'no-such-plugin', installHint: 'Ask IT\nfor it.' })),
    'Ask IT for it.',
  ],
  ['a plugin that gives nothing', user(pluginUser(printCredential({}))), 'not an ExecCredential'],
  [
    'a plugin that needs a terminal',
    user(pluginUser(ISSUES_ONE, { interactiveMode: 'Always' })),
    'not a terminal',
  ],
])('neither makes a call with %s', (_, setup, cause) => expectBothRefuse(setup, cause));
