import { describe, expect, test } from 'vitest';
import { freshNamespace } from '../support/index.ts';
import { type Build, releases, today } from './builds.ts';
import { expectNoBreaks, fieldsOf, missing } from './differences.ts';

async function helpOf(build: Build, ...command: string[]) {
  return (await build.run([...command, '--help'])).stdout;
}

async function commandsOf(build: Build) {
  const listed = (await helpOf(build)).split('Commands:')[1]!.matchAll(/^ {2}([a-z][-a-z]*)/gm);
  return [...listed].map(([, name]) => name!).filter((name) => name !== 'help');
}

/** Reads the flags from a help text. A default counts only if it is a value, and not a phrase. */
function flagsIn(help: string) {
  const lines = help.replaceAll(/\n {8,}/g, ' ');
  const flags = lines.matchAll(/^ {2}(?:(-\w), )?(--[-\w]+)(?: <(.+?)>)?(.*)$/gm);
  return [...flags].map(([, short, long, placeholder, description]) => ({
    names: short ? [short, long!] : [long!],
    placeholder,
    fallback: /\(default: ([-\w.:]+)\)/.exec(description!)?.[1],
  }));
}

const factsIn = (help: string, command: string) =>
  flagsIn(help).flatMap(({ names, placeholder, fallback }) => [
    ...names.map((name) => `${command} ${name}${placeholder ? ' VALUE' : ''}`),
    ...(fallback ? [`${command} ${names.at(-1)} is ${fallback} by default`] : []),
  ]);

/** A value for each placeholder in the help that takes more than plain text. */
const SAMPLES: Record<string, string> = {
  address: '127.0.0.1:0',
  count: '7',
  duration: '1m30s',
  format: 'json',
  json: '{}',
  level: 'debug',
  number: '7',
  policy: 'Never',
  port: '5050',
  url: 'http://127.0.0.1:8080/healthz',
  'name=url': 'orders=redis://127.0.0.1:6379',
};

/**
 * Gives a command all its released flags, and then one that doesn't exist. The command complains of
 * the first flag that it can't take, and so shows that it took the others without doing any work.
 */
function commandLineFrom(help: string, command: string) {
  const flags = flagsIn(help).filter(({ names }) => !names.includes('--help'));
  const args = flags.flatMap(({ names, placeholder }) => {
    const value = placeholder && (SAMPLES[placeholder] ?? 'sample');
    return names.flatMap((name) => (value ? [name, value] : [name]));
  });
  return [command, ...args, '--no-such-flag'];
}

/** Uses the commands as a script would, and lists their exit codes and the fields that they print. */
async function script(build: Build) {
  const ns = await freshNamespace();
  const start = (identity: string) => build.startSidecar({ in: ns, identity });
  const [a, b] = await Promise.all([start('a'), start('b'), build.startOperator({ in: ns })]);
  await ns.declareLock('report', { yieldGraceSeconds: 0, leaseDurationSeconds: 6 });
  const holder = await a.api.stream('/v1/locks/report/hold', { value: 'here' });
  await holder.next('granted');
  await (await b.api.stream('/v1/locks/report/hold')).next('waiting');

  const facts: string[] = [];
  const use = async (line: string, ...rest: string[]) => {
    const env = { KUBECONFIG: ns.kubeconfig };
    const { code, stdout } = await build.run([...line.split(' '), ...rest], { env });
    facts.push(`${line} exits with ${code}`);
    if (line.endsWith('json')) facts.push(...fieldsOf(JSON.parse(stdout), `${line}: `));
    return stdout;
  };
  await use('status report -o json');
  await use('doctor report -o json');
  await use('run report --wait 0 -- true');
  await use('run free -- sh -c', 'exit 7');
  const variables = (await use('run free -- env')).match(/^LEASEHOLD_\w+/gm) ?? [];
  facts.push(...variables.map((name) => `run sets ${name}`));
  await use('transfer report --to b --wait 1m');
  await use('revoke report --wait 1m');
  return facts;
}

describe.each(releases)('the command line of $name', (release) => {
  test('each command has its flags with their defaults, and takes them', async () => {
    const commands = await commandsOf(release);
    const breaks = missing(commands, await commandsOf(today));
    breaks.push(...missing(factsIn(await helpOf(release), ''), factsIn(await helpOf(today), '')));
    for (const command of commands) {
      const [before, now] = await Promise.all([helpOf(release, command), helpOf(today, command)]);
      breaks.push(...missing(factsIn(before, command), factsIn(now, command)));
      const args = commandLineFrom(before, command);
      const [control, result] = await Promise.all([release.run(args), today.run(args)]);
      const complaint = "unknown option '--no-such-flag'";
      expect(control.stderr, 'the release must take the samples').toContain(complaint);
      if (!result.stderr.includes(complaint)) breaks.push(`${command}: ${result.stderr.trim()}`);
    }
    expectNoBreaks(breaks);
  });

  test('a script gets the same exit codes, variables and JSON fields', async () => {
    const [before, now] = await Promise.all([script(release), script(today)]);
    expect(before).toContain('run report --wait 0 -- true exits with 75');
    expect(before).toContain('transfer report --to b --wait 1m exits with 0');
    expectNoBreaks(missing(before, now));
  });
});
