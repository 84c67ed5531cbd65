import { defineConfig } from 'vitest/config';

export default defineConfig({
  test: {
    include: ['test/e2e/*.test.ts'],
    setupFiles: ['test/support/file-setup.ts'],
    reporters: ['verbose'],
    // Each scenario leaves the cluster as the next one needs it.
    bail: 1,
    testTimeout: 600_000,
    hookTimeout: 600_000,
  },
});
