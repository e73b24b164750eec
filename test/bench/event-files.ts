// The benchmarks' events in each format, and the input format with which a bare task reads them.
import { execFileSync } from 'node:child_process';
import { gzipSync } from 'node:zlib';
import { buildEventsQuery, withDuckDb, writeParquet } from '../../deploy/local/events.ts';
import { writeAvro } from '../support/avro.ts';
import { getPythonTool } from '../support/python.ts';

export const DIMENSIONS = {
  event_type: 'string',
  advertiser: 'string',
  country_code: 'string',
  platform: 'string',
  attempt: 'long',
};
export const COLUMNS = { ...DIMENSIONS, user_id: 'string', cost_micros: 'long', revenue: 'double' };

const LOG_KEYS = ['ts', ...Object.keys(COLUMNS)];

const PARQUET_TO_ORC = `
import io, sys
from pyarrow import orc, parquet
output = io.BytesIO()
orc.write_table(parquet.read_table(io.BytesIO(sys.stdin.buffer.read())), output, compression="zlib")
sys.stdout.buffer.write(output.getvalue())`;

async function generateAvro(select: string) {
  const reader = await withDuckDb((connection) => connection.runAndReadAll(select));
  return writeAvro({ ts: 'string', ...COLUMNS }, reader.getRowObjects(), 'deflate');
}

/** No Node library writes ORC. */
async function generateOrc(select: string) {
  const environment = ['--no-project', '--python', getPythonTool('python'), '--with', 'pyarrow==27.0.0'];
  return execFileSync(getPythonTool('uv'), ['run', '--quiet', ...environment, 'python', '-c', PARQUET_TO_ORC], {
    input: await writeParquet(select),
    maxBuffer: Infinity,
  });
}

function generateLogs(select: string) {
  const pairs = LOG_KEYS.map((key) => `'${key}=' || ${key}`);
  return writeParquet(`SELECT concat_ws(' ', ${pairs}) FROM (${select})`, '(FORMAT csv, HEADER false)');
}

export const FILE_FORMATS = {
  parquet: { generate: writeParquet, inputFormat: { type: 'parquet' } },
  avro: { generate: generateAvro, inputFormat: { type: 'avro_ocf' } },
  orc: { generate: generateOrc, inputFormat: { type: 'orc' } },
  json: { generate: (select) => writeParquet(select, '(FORMAT json)'), inputFormat: { type: 'json' } },
  csv: {
    generate: (select) => writeParquet(select, '(FORMAT csv, HEADER)'),
    inputFormat: { type: 'csv', findColumnsFromHeader: true },
  },
  tsv: {
    generate: (select) => writeParquet(select, `(FORMAT csv, HEADER, DELIMITER '\t')`),
    inputFormat: { type: 'tsv', findColumnsFromHeader: true },
  },
  logs: {
    generate: generateLogs,
    inputFormat: { type: 'regex', pattern: LOG_KEYS.map((key) => `${key}=([^ ]*)`).join(' '), columns: LOG_KEYS },
  },
};

const VARIANTS = {
  gz: (bytes: Buffer) => gzipSync(bytes, { level: 4 }),
  // One such value makes a log file need the general pattern.
  brackets: (bytes: Buffer) => Buffer.from(bytes.toString().replace(/user-\d+/, '[$&]')),
};

/** `name` is a format, which may end in a variant such as `.gz`. */
export async function generateFile(name: string, start: number, eventCount: number) {
  const [format, variant] = name.split('.');
  const bytes = await FILE_FORMATS[format].generate(buildEventsQuery(start, eventCount));
  return variant ? VARIANTS[variant](bytes) : bytes;
}
