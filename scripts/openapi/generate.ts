// Usage: npm run generate:openapi
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { format, resolveConfig } from 'prettier';
import { openApiDocument } from './document.ts';

const filepath = join(import.meta.dirname, '..', '..', 'src', 'sidecar', 'openapi.json');
const style = { ...(await resolveConfig(filepath)), filepath };
writeFileSync(filepath, await format(JSON.stringify(openApiDocument()), style));
