/** The parts of a Pod that injection reads. It keeps all others as they came. */
export interface Pod {
  readonly metadata?: {
    readonly labels?: Readonly<Record<string, string>>;
    readonly annotations?: Readonly<Record<string, string>>;
  };
  readonly spec: {
    readonly containers: readonly Container[];
    readonly initContainers?: readonly Container[];
    readonly volumes?: readonly { readonly name: string }[];
    readonly imagePullSecrets?: readonly { readonly name: string }[];
    readonly hostNetwork?: boolean;
    readonly os?: { readonly name?: string };
    readonly securityContext?: { readonly runAsUser?: number };
  };
}

export interface Container {
  readonly name: string;
  readonly env?: readonly Variable[];
  readonly ports?: readonly { readonly containerPort: number; readonly protocol?: string }[];
  readonly volumeMounts?: readonly Mount[];
}

export interface Variable {
  readonly name: string;
  readonly value?: string;
  readonly valueFrom?: object;
}

export interface Mount {
  readonly name: string;
  readonly mountPath: string;
  readonly readOnly?: boolean;
}

/** The pod can't have the sidecar as it asks. The message is shown to whoever creates the pod. */
export class Refusal extends Error {}

/** The kubelet expands `$(NAME)` in variables and commands, which could show a Secret's value. */
export function literal(text: string): string {
  return text.split('$').join('$$');
}
