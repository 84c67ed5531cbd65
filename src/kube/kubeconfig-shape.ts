// The parts of a kubeconfig that are read. Every single value in them is text, or null if empty.

export interface Cluster {
  readonly server?: string;
  readonly 'certificate-authority'?: string;
  readonly 'certificate-authority-data'?: string;
  readonly 'insecure-skip-tls-verify'?: string;
  readonly 'disable-compression'?: string;
  readonly 'tls-server-name'?: string;
  readonly 'proxy-url'?: string;
  readonly extensions?: readonly ({
    readonly name?: string;
    readonly extension?: unknown;
  } | null)[];
}

export interface Exec {
  readonly apiVersion?: string;
  readonly command?: string;
  readonly args?: readonly (string | null)[];
  readonly env?: readonly ({ readonly name?: string; readonly value?: string } | null)[];
  readonly installHint?: string;
  readonly interactiveMode?: string;
  readonly provideClusterInfo?: string;
}

export type ProviderConfig = Readonly<Partial<Record<string, string>>>;

export interface User {
  readonly token?: string;
  readonly tokenFile?: string;
  readonly username?: string;
  readonly password?: string;
  readonly as?: string;
  readonly 'as-uid'?: string;
  readonly 'as-groups'?: readonly string[] | null;
  readonly 'as-user-extra'?: Readonly<Record<string, readonly string[] | null>> | null;
  readonly 'client-certificate'?: string;
  readonly 'client-certificate-data'?: string;
  readonly 'client-key'?: string;
  readonly 'client-key-data'?: string;
  readonly exec?: Exec;
  readonly 'auth-provider'?: { readonly name?: string; readonly config?: ProviderConfig };
}

export interface Sections {
  readonly cluster: Cluster;
  readonly user: User;
  readonly context: {
    readonly cluster?: string;
    readonly user?: string;
    readonly namespace?: string;
  };
}

/** Whether a field has one of the spellings that kubectl's YAML 1.1 has for true. */
export function isTrue(value: string | undefined): boolean {
  return /^(true|yes|y|on)$/i.test(value ?? '');
}

export function isMapping(value: unknown): value is Record<string, unknown> {
  return typeof value === 'object' && value !== null && !Array.isArray(value);
}

type Shape = 'text' | readonly [Shape] | { readonly [field: string]: Shape };

const texts = (...fields: string[]): Record<string, Shape> =>
  Object.fromEntries(fields.map((field) => [field, 'text']));

/** The fields that are read. `*` stands for any key. */
export const SHAPES: Readonly<Record<keyof Sections, Shape>> = {
  context: texts('cluster', 'user', 'namespace'),
  cluster: {
    ...texts('server', 'certificate-authority', 'certificate-authority-data', 'proxy-url'),
    ...texts('tls-server-name', 'insecure-skip-tls-verify', 'disable-compression'),
    extensions: [texts('name')],
  },
  user: {
    ...texts('token', 'tokenFile', 'username', 'password', 'as', 'as-uid'),
    ...texts('client-certificate', 'client-certificate-data', 'client-key', 'client-key-data'),
    'as-groups': ['text'],
    'as-user-extra': { '*': ['text'] },
    'auth-provider': { name: 'text', config: { '*': 'text' } },
    exec: {
      ...texts('apiVersion', 'command', 'installHint', 'interactiveMode', 'provideClusterInfo'),
      args: ['text'],
      env: [texts('name', 'value')],
    },
  },
};

/** Says which field has the wrong type, if one has. */
export function misshapen(field: string, value: unknown, shape: Shape): string | undefined {
  if (value === undefined || value === null) return undefined;
  if (shape === 'text') return typeof value === 'string' ? undefined : `${field} must be text`;
  if (Array.isArray(shape)) {
    if (!Array.isArray(value)) return `${field} must be a list`;
    return value
      .map((item) => misshapen(`an item of ${field}`, item, shape[0] as Shape))
      .find(Boolean);
  }
  if (!isMapping(value)) return `${field} must be a mapping`;
  const fields = new Map(Object.entries(shape));
  return Object.entries(value)
    .map(([key, item]) => {
      const expected = fields.get(key) ?? fields.get('*');
      return expected && misshapen(key, item, expected);
    })
    .find(Boolean);
}
