import { spawn } from 'node:child_process';
import { once } from 'node:events';
import type { Socket } from 'node:net';
import { dirname, resolve } from 'node:path';
import { isatty } from 'node:tty';
import type { CredentialStatus } from '@kubernetes/client-node/dist/exec_auth.js';
import { parse } from 'yaml';
import { ConfigError, type Connection, type Credentials, messageOf } from './credentials.ts';
import type { Entry } from './kubeconfig-file.ts';
import { type Cluster, type Exec, isTrue } from './kubeconfig-shape.ts';

// client-node can run a plugin, but it hides the plugin's prompts and gives it no terminal.

/**
 * The time limit of a plugin. It is long enough for a person to sign in, but keeps a plugin that
 * hangs from blocking a sidecar for good.
 */
const PLUGIN_TIMEOUT_MS = 600_000;

const MAX_OUTPUT_BYTES = 1024 * 1024;

/** How much of the end of a plugin's standard error goes into the message for its failure. */
const MAX_QUOTE_LENGTH = 300;

type Status = Partial<CredentialStatus>;

/** What a plugin with `provideClusterInfo` is told. */
function clusterInfo(cluster: Cluster, ca: string | undefined): object {
  const name = 'client.authentication.k8s.io/exec';
  return {
    server: cluster.server,
    'tls-server-name': cluster['tls-server-name'] || undefined,
    'insecure-skip-tls-verify': isTrue(cluster['insecure-skip-tls-verify']) || undefined,
    'certificate-authority-data': ca && Buffer.from(ca).toString('base64'),
    'proxy-url': cluster['proxy-url'] || undefined,
    'disable-compression': isTrue(cluster['disable-compression']) || undefined,
    config: cluster.extensions?.find((extension) => extension?.name === name)?.extension ?? null,
  };
}

function oneLine(text: string): string {
  return text.replaceAll(/[\s\p{Cc}]+/gu, ' ').trim();
}

/** Runs a plugin, shows its standard error as it comes, and gives its standard output. */
async function outputOf(
  command: string,
  exec: Exec,
  env: NodeJS.ProcessEnv,
  interactive: boolean,
): Promise<string> {
  const child = spawn(command, exec.args?.map((arg) => arg ?? '') ?? [], {
    env,
    // Without a terminal nobody may see the plugin's standard error, so it is piped, and quoted in
    // the message of a failure.
    stdio: [interactive ? 'inherit' : 'ignore', 'pipe', isatty(2) ? 'inherit' : 'pipe'],
  });
  const stop = (): void => void child.kill('SIGKILL');
  const abandoned = new AbortController();
  const timer = setTimeout(
    () =>
      abandoned.abort(new Error(`it did not finish within ${PLUGIN_TIMEOUT_MS / 60_000} minutes`)),
    PLUGIN_TIMEOUT_MS,
  );
  process.once('exit', stop);

  const chunks: Buffer[] = [];
  let bytes = 0;
  let said = '';
  child.stdout?.on('data', (chunk: Buffer) => {
    bytes += chunk.length;
    if (bytes <= MAX_OUTPUT_BYTES) chunks.push(chunk);
    else abandoned.abort(new Error('it printed more than 1 MiB'));
  });
  child.stderr?.setEncoding('utf8').on('data', (text: string) => {
    process.stderr.write(text);
    said = (said + text).slice(-MAX_QUOTE_LENGTH);
  });
  // A browser that the plugin opened may keep its standard error open, so nothing waits for that.
  (child.stderr as Socket | null)?.unref();

  try {
    const { signal } = abandoned;
    await Promise.all([
      once(child, 'exit', { signal }),
      child.stdout && once(child.stdout, 'end', { signal }),
    ]);
  } catch (error) {
    stop();
    child.stdout?.destroy();
    if ((error as NodeJS.ErrnoException).code !== 'ENOENT') throw abandoned.signal.reason ?? error;
    throw new Error(oneLine(`it was not found. ${exec.installHint ?? ''}`), { cause: error });
  } finally {
    clearTimeout(timer);
    process.off('exit', stop);
  }
  if (child.exitCode === 0) return Buffer.concat(chunks).toString();
  // The plugin's last output is in the pipe by now, and is read within this turn of the event loop.
  await new Promise(setImmediate);
  throw new Error(
    `it ended with ${child.exitCode ?? child.signalCode}${said && `: ${oneLine(said)}`}`,
  );
}

/** Parses a plugin's output. No error quotes the output, because it may hold a secret. */
function statusIn(output: string): Status {
  let status: Status | undefined;
  try {
    status = (parse(output, { logLevel: 'error', uniqueKeys: false }) as { status?: Status } | null)
      ?.status;
  } catch {
    throw new Error('its output is neither JSON nor YAML');
  }
  if (!status?.clientCertificateData !== !status?.clientKeyData) {
    throw new Error('it gave a certificate or a key, but not both');
  }
  if (status?.token || status?.clientKeyData) return status;
  throw new Error('its output is not an ExecCredential with a token or a certificate');
}

/** Credentials from an exec plugin, which runs again when they have expired or were refused. */
export function execCredentials(
  { name, path, value: exec }: Entry<Exec>,
  cluster: Cluster,
  ca: string | undefined,
  env: NodeJS.ProcessEnv,
): Connection['loadCredentials'] {
  if (!exec.command)
    throw new ConfigError(`the kubeconfig's user "${name}" has an exec with no command`);
  const command = exec.command.includes('/') ? resolve(dirname(path), exec.command) : exec.command;

  const run = async (): Promise<Status> => {
    const interactive = exec.interactiveMode !== 'Never' && isatty(0);
    if (exec.interactiveMode === 'Always' && !interactive) {
      throw new Error('its interactiveMode is Always, and standard input is not a terminal');
    }
    const about = isTrue(exec.provideClusterInfo) ? clusterInfo(cluster, ca) : undefined;
    const info = {
      kind: 'ExecCredential',
      apiVersion: exec.apiVersion,
      spec: { cluster: about, interactive },
    };
    const variables = { ...env };
    for (const variable of exec.env ?? []) {
      if (variable?.name) variables[variable.name] = variable.value ?? '';
    }
    variables.KUBERNETES_EXEC_INFO = JSON.stringify(info);
    return statusIn(await outputOf(command, exec, variables, interactive));
  };

  let status: Status | undefined;
  return async (refused): Promise<Credentials> => {
    if (!status || refused || Date.parse(status.expirationTimestamp ?? '') <= Date.now()) {
      status = await run().catch((error: unknown) => {
        throw new Error(`the credential plugin ${exec.command} failed: ${messageOf(error)}`);
      });
    }
    const { token, clientCertificateData: cert, clientKeyData: key } = status;
    return {
      headers: token ? { authorization: `Bearer ${token}` } : {},
      ...(cert && { cert, key }),
    };
  };
}
