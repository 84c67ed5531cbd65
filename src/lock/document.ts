/**
 * The fields of a Lease's `spec` that repeat the state for kubectl and client-go. A write keeps all
 * other fields.
 */
export interface LeaseSpec {
  readonly holderIdentity?: string;
  readonly leaseDurationSeconds?: number;
  readonly acquireTime?: string;
  readonly renewTime?: string;
  readonly leaseTransitions?: number;
}

/** What a store keeps for one lock or key. The rules read it; a store never looks inside. */
export interface LockDocument {
  /** All annotations, other writers' too. A write replaces the whole map. */
  readonly annotations: Readonly<Record<string, string>>;
  readonly spec: LeaseSpec;
}

/** A document, and what its store knows beside it. */
export interface StoredDocument {
  readonly document: LockDocument;
  /** Deletion was asked for, and a finalizer holds it back. */
  readonly deleting: boolean;
  /** The version with which the record was made, if the store can tell. See `first-token.ts`. */
  readonly firstVersion?: bigint | undefined;
}

export const EMPTY_DOCUMENT: LockDocument = { annotations: {}, spec: {} };

/** What is decoded in place of a record that doesn't exist. */
export const NO_RECORD: StoredDocument = { document: EMPTY_DOCUMENT, deleting: false };
