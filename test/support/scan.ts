import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { zstdDecompressSync } from 'node:zlib';
import { DuckDBInstance } from '@duckdb/node-api';
import { EMPTY_CELL, ESCAPE, ESCAPE_CODES } from '../../src/model/file-schema.ts';
import { scanFile } from '../../src/scan/scan.ts';
import { createSpec } from './controller-harness.ts';
import { createTempDirectory } from './process.ts';

/** Scans `content`, whose format is the first extension of `key`. `parts` are the staged files. */
export async function scanBytes(key, content, spec = {}, { hasStaging = false, ...request } = {}) {
  const bytes = Buffer.from(content);
  const parts = new Map();
  let bytesRead = 0;
  const store = {
    withAccess: () => store,
    read: async (_bucket, _object, start, end) => ((bytesRead += end - start), bytes.subarray(start, end)),
    write: async (_bucket, partKey, body) => void parts.set(partKey, body),
  };
  const { readPlan } = createSpec({ ...spec, source: { format: key.split('.')[1], ...spec.source } });
  const staging = hasStaging ? { bucket: 's', prefix: 'copy/' } : undefined;
  const result = await scanFile(store, { object: { key, size: bytes.length }, plan: readPlan, staging, ...request });
  return { ...result, ...result.findings, bytesRead, parts };
}

function readTsvRows(parts) {
  const decodeCell = (cell) =>
    cell === EMPTY_CELL
      ? ''
      : cell
        ? Object.entries(ESCAPE_CODES).reduce(
            (text, [original, code]) => text.replaceAll(ESCAPE + code, original),
            cell,
          )
        : null;
  return parts
    .flatMap((bytes) => zstdDecompressSync(bytes).toString().split('\n').slice(0, -1))
    .map((line) => line.split('\t').map(decodeCell));
}

async function readParquetRows(parts) {
  const directory = createTempDirectory();
  const paths = parts.map((bytes, index) => {
    writeFileSync(join(directory, `${index}.parquet`), bytes);
    return `'${join(directory, `${index}.parquet`)}'`;
  });
  const connection = await (await DuckDBInstance.create()).connect();
  return (await connection.runAndReadAll(`SELECT * FROM read_parquet([${paths}])`)).getRowsJS();
}

/** The staged rows: each field's cell, or the reasons if the row is bad. Or the hold. */
export async function transcodeBytes(key, content, spec = {}, request = {}) {
  const { hold, stagedCopy, fileSchema, parts } = await scanBytes(key, content, spec, { hasStaging: true, ...request });
  if (hold || !stagedCopy) return hold?.message ?? 'not transcoded';
  const rows = await (fileSchema.staged.format === 'tsv' ? readTsvRows : readParquetRows)(
    stagedCopy.keys.map((partKey) => parts.get(partKey)),
  );
  const fieldCount = Object.keys(fileSchema.fields).length;
  return rows.map((row) => row[fieldCount + 1]?.trim() ?? row.slice(0, fieldCount));
}
