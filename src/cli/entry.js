#!/usr/bin/env node
// Parses on any Node that has ES modules, and loads the rest only on one that can run it.
import { NODE_MAJOR } from '../toolchain/node-version.js';

if (parseInt(process.versions.node, 10) < NODE_MAJOR) {
  console.error(`leasehold needs Node ${NODE_MAJOR} or later, and this is ${process.version}.`);
  process.exit(1);
}

import('./main.ts')
  .then(({ main }) => main(process.argv))
  .catch((error) => {
    console.error(error);
    process.exit(1);
  });
