import { isTyped } from '../../inspect/columns.ts';
import { getSignature, type Source } from '../../inspect/source.ts';
import { requireLines, stripTerminator, TextFile } from '../../inspect/text.ts';
import { groupBy } from '../../model/util.ts';
import { isLogLine, parseLogKeys } from '../log-keys.ts';
import { sampleDelimited } from './delimited.ts';
import { sampleJson } from './json.ts';
import { inferTextType, MAX_SAMPLED_ROWS, toFieldName, type Sample } from './sample.ts';
import { sampleTyped } from './typed.ts';

/** Finds a file's format and columns from its start or footer. `hasHeader` overrides what delimited text suggests. */
export async function sampleFile(source: Source, hasHeader?: boolean): Promise<Sample> {
  const signature = getSignature(await source.read(0, 16));
  if (signature && isTyped(signature)) return sampleTyped(source, signature);
  const file = new TextFile(source);
  const head = await file.readHead();
  const lines = head.lines
    .map(stripTerminator)
    .filter((line) => line.trim() !== '')
    .slice(0, MAX_SAMPLED_ROWS);
  let sample: Sample;
  if (/^\s*(\{\s*["}]|\[\s*[{\]])/.test(head.text)) sample = await sampleJson(file, head.lines);
  // A stack trace can be most of a sample, but never starts a log.
  else if (isLogLine(lines[0] ?? '') || lines.filter(isLogLine).length > lines.length / 2) sample = sampleLogs(lines);
  else sample = sampleDelimited(requireLines(head), hasHeader);
  const encodingNote = `${source.key} is not UTF-8. Set source.encoding to what it was saved in, such as windows-1252.`;
  return head.lines.some((line) => line.includes('\uFFFD')) ? { ...sample, choices: [encodingNote] } : sample;
}

function sampleLogs(lines: string[]): Sample {
  const pairs = lines.filter(isLogLine).flatMap((line) => [...parseLogKeys(line)]);
  const columns = groupBy(pairs, ([key]) => key).map((seen) => {
    const values = seen.map(([, value]) => value);
    const keys = seen[0][0].split('.');
    return { field: keys.length > 1 ? `$.${keys.join('.')}` : toFieldName(keys), type: inferTextType(values), values };
  });
  return { source: { format: 'logs', continuations: !lines.every(isLogLine) || undefined }, columns };
}
