import { defineConfig } from 'vitest/config';

export default defineConfig({
  test: {
    include: ['test/release/*.test.ts'],
    setupFiles: ['test/support/file-setup.ts'],
    testTimeout: 300_000,
    hookTimeout: 600_000,
  },
});
