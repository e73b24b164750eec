import { getErrorMessage, InputError, UnavailableError } from '../model/errors.ts';
import type { ObjectStore } from '../s3/object-store.ts';
import type { S3Access } from '../spec/spec-schema.ts';
import { readText } from '../spec/yaml-file.ts';
import type { Destination } from './convert-input.ts';
import { draftFromMsq } from './convert-msq.ts';
import { draftFromNative } from './convert-native.ts';
import { draftFromBucket } from './init.ts';
import type { Draft } from './spec-text.ts';

function convertText(text: string, destination: Destination): Draft {
  if (!text.trimStart().startsWith('{')) return draftFromMsq(text, destination);
  const json = JSON.parse(text) as { query?: unknown };
  return typeof json.query === 'string' ? draftFromMsq(json.query, destination) : draftFromNative(json, destination);
}

/** Converts an ingestion spec or statement. What Druid would discover at run time comes from a sample of the files. */
export async function convertFile(store: ObjectStore, file: string, path?: string): Promise<Draft> {
  const text = readText(file);
  let draft: Draft;
  try {
    draft = convertText(text, { path });
  } catch (error) {
    throw error instanceof InputError || error instanceof SyntaxError
      ? new InputError(`${file}: ${getErrorMessage(error)}`)
      : error;
  }
  const { source, time } = draft.spec as unknown as {
    source: { path: string; s3?: S3Access; columns?: string[] };
    time: { column?: string };
  };
  try {
    const timeField = source.columns && time.column ? `column${source.columns.indexOf(time.column) + 1}` : time.column;
    const sampled = await draftFromBucket(store.withAccess(source.s3), source.path, {
      timeField,
      hasHeader: !source.columns,
    });
    const dimensions = sampled.dimensions.map((one) => ({
      ...one,
      from: source.columns?.[Number(one.from.replace('column', '')) - 1] ?? one.from,
    }));
    // The old job says from when on it loaded an S3 prefix of its own.
    const startAt =
      path === undefined ? (draft.spec.source as { startAt: string }).startAt : sampled.spec.source.startAt;
    const spec = { ...sampled.spec, source: { ...sampled.spec.source, startAt } };
    const named = source.columns ? dimensions.map((one) => ({ ...one, name: one.from })) : dimensions;
    return {
      ...convertText(text, { path, sampled: { ...sampled, spec, dimensions: named } }),
      sampledFiles: sampled.sampledFiles,
    };
  } catch (error) {
    if (!(error instanceof InputError || error instanceof UnavailableError)) throw error;
    return { ...draft, notes: [...draft.notes, `No file was sampled: ${error.message}`] };
  }
}
