import { defineConfig } from 'vitest/config';

export default defineConfig({
  test: {
    include: ['test/conformance/*.test.ts'],
    globalSetup: ['test/support/global-setup.ts', 'test/conformance/global-setup.ts'],
    setupFiles: ['test/support/file-setup.ts'],
    maxWorkers: 3,
    maxConcurrency: 20,
    testTimeout: 120_000,
    hookTimeout: 600_000,
  },
});
