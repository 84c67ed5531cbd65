import { defineConfig } from 'vitest/config';

export default defineConfig({
  test: {
    include: ['test/compatibility/*.test.ts'],
    globalSetup: ['test/compatibility/global-setup.ts'],
    setupFiles: ['test/support/file-setup.ts'],
    maxWorkers: 3,
    maxConcurrency: 8,
    testTimeout: 600_000,
    hookTimeout: 600_000,
  },
});
