import { readFileSync, readdirSync } from 'node:fs';
import { join } from 'node:path';
import { pathToFileURL } from 'node:url';
import { parse } from 'yaml';
import { describedBy } from '../support/conformance.ts';
import * as support from '../support/index.ts';
import { RELEASES } from './releases.ts';

/** One version of Leasehold, as the global setup built it: a release, or the working tree. */
export class Build {
  readonly name: string;
  readonly directory: string;
  readonly executable: string;

  constructor(name: string) {
    this.name = name;
    this.directory = JSON.parse(process.env.TEST_BUILDS!)[name];
    this.executable = this.path('dist/leasehold.js');
  }

  path(file: string) {
    return join(this.directory, file);
  }

  /** Parses one of its JSON or YAML files. */
  read(file: string): any {
    const text = readFileSync(this.path(file), 'utf8');
    return file.endsWith('.json') ? JSON.parse(text) : parse(text);
  }

  get openApi() {
    return this.read(this.read('package.json').exports['./openapi.json']);
  }

  get crds() {
    return readdirSync(this.path('crds')).map((file) => this.read(`crds/${file}`));
  }

  /** Its `leasehold/client`. */
  client(): Promise<typeof import('../../src/client/index.ts')> {
    const file = this.read('package.json').exports['./client'].default;
    return import(pathToFileURL(this.path(file)).href);
  }

  run(args: string[], options?: support.RunOptions) {
    return support.run(process.execPath, [this.executable, ...args], options);
  }

  /** Each answer that its `api` gets is checked against the OpenAPI document of `describedIn`. */
  async startSidecar(
    options: Parameters<typeof support.startSidecar>[0] = {},
    describedIn: Build = this,
  ) {
    const sidecar = await support.startSidecar({ ...options, executable: this.executable });
    const check = describedBy(describedIn.openApi, `the OpenAPI document of ${describedIn.name}`);
    return Object.assign(sidecar, { api: new support.HttpClient(sidecar.api.address, check) });
  }

  startOperator(options: support.ServerOptions) {
    return support.startOperator({ ...options, executable: this.executable });
  }
}

export const today = new Build('today');
export const releases = RELEASES.map((commit) => new Build(commit));
