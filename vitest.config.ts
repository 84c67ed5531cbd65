import { defineConfig } from 'vitest/config';

export default defineConfig({
  test: {
    // More workers than cores, since most tests wait.
    maxWorkers: 4,
    maxConcurrency: 8,
    testTimeout: 90_000,
    hookTimeout: 180_000,
    setupFiles: ['test/support/file-setup.ts'],
    projects: [
      { extends: true, test: { name: 'unit', include: ['test/{unit,sim}/**/*.test.ts'] } },
      {
        extends: true,
        test: {
          name: 'integration',
          include: ['test/integration/**/*.test.ts'],
          globalSetup: ['test/support/global-setup.ts'],
        },
      },
    ],
  },
});
