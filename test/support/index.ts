export * from './cleanup.ts';
export * from './cluster.ts';
export * from './eventually.ts';
export * from './http.ts';
export * from './processes.ts';
