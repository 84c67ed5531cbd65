import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { parseAllDocuments } from 'yaml';
import { ROOT, startProcess } from '../../support/index.ts';

/** The first container that an example's pod runs. */
function containerOf(example: string) {
  const text = readFileSync(join(ROOT, 'examples', 'kubernetes', `${example}.yaml`), 'utf8');
  const objects = parseAllDocuments(text).map((document) => document.toJS());
  const { spec } = objects.find((object) => object.spec?.template).spec.template;
  return (spec.initContainers ?? spec.containers)[0];
}

/** Runs that container's command on this machine, with `args` in place of its own if given. */
export function startContainer(example: string, env: NodeJS.ProcessEnv, args?: string[]) {
  const container = containerOf(example);
  const words: string[] = [...container.command, ...(args ?? container.args)];
  // The kubelet turns "$$" into "$".
  const [program, ...rest] = words.map((word) => word.replaceAll('$$', () => '$'));
  return startProcess(program === 'node' ? process.execPath : program!, rest, { env });
}
