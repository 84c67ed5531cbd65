// The command can't tell the guard from flock.
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { beforeAll, describe, expect, test } from 'vitest';
import {
  type Sidecar,
  consistently,
  eventually,
  startProcess,
  startSidecar,
  temporaryDirectory,
} from '../support/index.ts';
import { GUARD, bash, envOf, isAlive, newLock, said, startGuard } from './fixtures.ts';

let sidecar: Sidecar;
let directory: string;

beforeAll(async () => {
  sidecar = await startSidecar();
  directory = temporaryDirectory();
  writeFileSync(join(directory, 'bare'), 'echo "no interpreter line: $1"', { mode: 0o755 });
  writeFileSync(join(directory, 'plain'), 'true');
});

test.concurrent.for([
  [
    'standard streams and the exit code',
    `printf 'a\\0b' | WRAP sh -c 'od -c; echo e >&2; exit 42'`,
  ],
  ['arguments', `WRAP printf '[%s]' '' ' a ' -- --wait $'\\xff\\n' | od -c`],
  ['variables', `env 'a.b=1' X=$'\\xfe' WRAP env | grep -av '^LEASEHOLD_\\|^_=' | sort | od -c`],
  [
    'descriptors',
    `WRAP sh -c 'cd /proc/$$/fd; cat <&3; cat 4 200; ls' 3<<<three 4<<<four 200<<<many`,
  ],
  ['an output that blocks', `WRAP grep flags /proc/self/fdinfo/1 /proc/self/fdinfo/2 2>&1 | cat`],
  [
    'limits, umask and directory',
    `ulimit -Sn 321; umask 027; cd /; WRAP sh -c 'ulimit -Sn; umask; pwd'`,
  ],
  ['no ignored or blocked signal', `WRAP grep -E 'Sig(Ign|Blk)' /proc/self/status`],
  ['an ignored SIGHUP and SIGINT', `trap '' HUP INT; WRAP grep SigIgn /proc/self/status`],
  ['a closed pipe', `WRAP yes | head -1; echo \${PIPESTATUS[0]}`],
  ['a script with no "#!"', `PATH=DIRECTORY:$PATH WRAP bare x`],
  ['a program found through "." in PATH', `cd DIRECTORY; PATH=.:$PATH WRAP bare x`],
])('as under flock: %s', async ([, line]) => {
  const under = async (wrapper: string) =>
    bash(
      sidecar,
      `LOCK_NAME=$LOCK; unset LOCK; ${line!.replace('WRAP', () => wrapper).replace('DIRECTORY', directory)}`,
    );
  const expected = await under(`flock --close ${directory}/$LOCK_NAME`);
  expect(expected.stdout).not.toBe('');
  expect(await under('$GUARD $LOCK_NAME --')).toEqual(expected);
});

test.concurrent.for([
  ['no-such-program', 127, 'command not found'],
  ['./plain', 126, 'permission denied'],
] as const)('%s gives %i, and frees the lock', async ([program, code, cause]) => {
  const line = `cd ${directory}; $GUARD $LOCK -- ${program}; $GUARD $LOCK --wait 0 -- echo $?`;
  expect(await bash(sidecar, line)).toMatchObject({
    stdout: `${code}\n`,
    stderr: `leasehold-guard: can't run ${program}: ${cause}\n`,
  });
});

/** Says each signal that it gets, and exits with 7 on SIGTERM. */
const LISTENER = `for (const s of ['HUP', 'INT', 'QUIT', 'USR1', 'USR2', 'WINCH']) process.on('SIG' + s, () => console.log('got', s));
  process.on('SIGTERM', () => process.exit(7));
  console.log('ready ' + process.pid); setTimeout(() => {}, 120_000);`;

test.concurrent("each signal to the guard's group reaches the command once", async () => {
  const guard = startProcess(GUARD, [newLock(), '--', process.execPath, '-e', LISTENER], {
    env: envOf(sidecar),
  });
  await said(guard, /ready/);
  const names = ['HUP', 'INT', 'QUIT', 'USR1', 'USR2', 'WINCH'];
  for (const name of names) {
    process.kill(-guard.pid!, `SIG${name}`);
    await said(guard, new RegExp(`got ${name}`));
  }
  guard.signal('SIGTERM');
  expect(await guard.exited).toMatchObject({ code: 7 });
  expect(guard.lines.slice(1)).toEqual(names.map((name) => `got ${name}`));
});

test.concurrent("SIGTERM reaches a shell's children too", async () => {
  const guard = startGuard(
    sidecar,
    [newLock()],
    `trap : TERM; sh -c 'echo ready; exec sleep 120'; echo "child $?"`,
  );
  await said(guard, /ready/);
  expect(await guard.stop('SIGTERM', 60_000)).toMatchObject({ code: 0 });
  expect(guard.lines).toContain('child 143');
});

test.concurrent('a child that the guard inherited is left alone', async () => {
  const { stdout } = await bash(
    sidecar,
    `sleep 60 &>/dev/null & echo $!; exec $GUARD $LOCK -- sh -c 'kill -KILL $PPID; sleep 60'`,
  );
  expect(isAlive(Number(stdout))).toBe(true);
  process.kill(Number(stdout));
});

describe.concurrent.for([
  ['its own /proc', ['--mount-proc']],
  ["the machine's /proc", []],
] as const)('as process 1, with %s', ([, flags]) => {
  function start(args: string[], script: string) {
    const namespace = ['--user', '--map-root-user', '--pid', '--kill-child', ...flags];
    return startProcess(
      'unshare',
      [...namespace, GUARD, newLock(), ...args, '--', 'sh', '-c', script],
      { env: envOf(sidecar) },
    );
  }

  test('it reaps orphans, and passes on signals and the exit code', async () => {
    const script = `trap 'exit 7' TERM
      orphan=$(sleep 0.2 >/dev/null & echo $!)
      while kill -0 $orphan 2>/dev/null; do sleep 0.1; done
      kill -TERM 1; for i in $(seq 600); do sleep 0.1; done`;
    expect(await start([], script).exited).toMatchObject({ code: 7 });
  });

  test('it finds what the command left behind', async () => {
    const script = `setsid sh -c 'trap "echo told; exit" TERM; echo ready; sleep 120 & wait' & read go`;
    const guard = start(['--leftover-timeout=10m'], script);
    await said(guard, /ready/);
    guard.process.stdin!.end('\n');
    expect([await guard.exited, guard.lines]).toMatchObject([{ code: 0 }, ['ready', 'told']]);
  });
});

describe.concurrent.for([
  ['that the guard has to itself', 'exec WRAP'],
  ['of a shell with job control', 'set -m; WRAP; exit $?'],
  ['in a pipeline', `set -m -o pipefail; WRAP | (trap '' INT TSTP; cat); exit $?`],
])('on a terminal %s', ([, line]) => {
  function start(...command: string[]) {
    const [A, B, C] = command;
    const wrapped = line!.replace('WRAP', () => `$GUARD ${newLock()} -- "$A" "$B" "$C"`);
    const env = { ...envOf(sidecar), SHELL: '/bin/bash', A, B, C };
    const terminal = startProcess('script', ['-qec', wrapped, '/dev/null'], { env });
    return Object.assign(terminal, { type: (keys: string) => terminal.process.stdin!.write(keys) });
  }

  test('the command reads from /dev/tty, also after Ctrl-Z', async () => {
    const terminal = start(
      'sh',
      '-c',
      'echo ready; read a </dev/tty; read b; echo "read $a $b"; exit 3',
    );
    await said(terminal, /ready/);
    terminal.type('\x1a');
    await consistently(() => terminal.running, 300);
    terminal.type('one\ntwo\n');
    await said(terminal, /read one two/);
    expect(await terminal.exited).toMatchObject({ code: 3 });
  });

  test('Ctrl-C reaches the command once', async () => {
    const terminal = start(process.execPath, '-e', LISTENER);
    const pid = Number(await said(terminal, /ready (\d+)/));
    const count = () => terminal.lines.filter((text) => text.includes('got INT')).length;
    terminal.type('\x03');
    await eventually(() => count() > 0);
    await consistently(() => count() === 1, 500);
    process.kill(pid, 'SIGTERM');
    expect(await terminal.exited).toMatchObject({ code: 7 });
  });
});
