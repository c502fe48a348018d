import swc from 'unplugin-swc';
import { defineConfig } from 'vitest/config';

const project = (file: string, options?: Parameters<typeof swc.vite>[0]) => ({
  cacheDir: '../../.cache/vite',
  plugins: [swc.vite(options)],
  test: {
    name: file,
    include: [file],
    testTimeout: 20_000,
    // Node loads the built package itself, as it does one in node_modules.
    server: { deps: { external: [/\/dist\/esm\//] } },
  },
});

export default defineConfig({
  cacheDir: '../../.cache/vite',
  test: {
    maxWorkers: 1,
    projects: [
      project('flow.test.mts'),
      project('no-metadata.test.mts', { jsc: { transform: { decoratorMetadata: false } } }),
    ],
  },
});
