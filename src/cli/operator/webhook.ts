import { Command, type Option } from 'commander';
import { type FlagParsers, variableOf } from '../../operator/webhook/annotations.ts';
import type { CertificateSource } from '../../operator/webhook/certificates.ts';
import type { Injector } from '../../operator/webhook/injection.ts';
import type { ListenAddress } from '../../telemetry/listen.ts';
import type { OperatorFlags } from './flags.ts';
import { register as registerSidecar } from '../sidecar/command.ts';
import { UsageError, applyEnvironment } from '../flags.ts';

export interface WebhookSetup {
  readonly address: ListenAddress;
  readonly injector: Injector;
  readonly certificates: CertificateSource;
}

/** Parses `text` the way the sidecar will, which is from its environment. */
function parserOf(option: Option): (text: string) => unknown {
  return (text) => {
    const command = new Command().addOption(option);
    applyEnvironment(command, { [variableOf(option.name())]: text });
    return command.getOptionValue(option.attributeName()) as unknown;
  };
}

/**
 * The sidecar's flag parsers, taken from its command so that annotations and flags can't drift
 * apart.
 */
export function sidecarFlagParsers(): FlagParsers {
  const program = new Command();
  registerSidecar(program);
  const options = program.commands.flatMap((command) => command.options);
  return new Map(options.map((option) => [option.name(), parserOf(option)]));
}

function certificateSource(flags: OperatorFlags, namespace: string): CertificateSource {
  const { webhookCertDir: directory, webhookSecret: secret } = flags;
  const { webhookService: service, webhookConfiguration: configuration } = flags;
  if (directory && !secret) return { kind: 'files', directory };
  if (!directory && secret && service && configuration) {
    return { kind: 'own', namespace, secret, service, configuration };
  }
  throw new UsageError(
    '--webhook-listen needs either --webhook-cert-dir, ' +
      'or all of --webhook-secret, --webhook-service and --webhook-configuration.',
  );
}

/** Returns the webhook's settings, or nothing if it is off. `namespace` is the operator's own. */
export function webhookSetup(flags: OperatorFlags, namespace: string): WebhookSetup | undefined {
  const { webhookListen: address, sidecarImage: image } = flags;
  if (!address) {
    if (!image && !flags.webhookCertDir && !flags.webhookSecret) return undefined;
    throw new UsageError('the flags for injection have no effect without --webhook-listen.');
  }
  if (!image) throw new UsageError('--webhook-listen needs --sidecar-image.');
  const template = {
    image,
    imagePullPolicy: flags.sidecarImagePullPolicy,
    imagePullSecrets: flags.sidecarImagePullSecret ?? [],
    resources: flags.sidecarResources,
  };
  return {
    address,
    injector: {
      template,
      parsers: sidecarFlagParsers(),
      exemptNamespaces: ['kube-system', namespace],
    },
    certificates: certificateSource(flags, namespace),
  };
}
