// The lines that Druid's own readers split correctly: those with the right number of cells, no quote inside a cell,
// and no special character.
import { isWholeRecord, type DelimitedLayout } from '../inspect/delimited.ts';
import { stripTerminator, type TextFile } from '../inspect/text.ts';
import { EMPTY_CELL, type FieldSource, type FileSchema } from '../model/file-schema.ts';
import { escapeRegex, unique } from '../model/util.ts';
import type { ReadPlan } from '../spec/read-plan.ts';
import {
  buildQuotedPattern,
  storeSpan,
  type CellLocator,
  PlainLineMatcher,
  SPECIAL_CHARACTERS,
  type LineTemplate,
  type TemplateBuilder,
} from './plain-lines.ts';
import { CellEncoder, type CellForm } from './values.ts';

// Not imported, since V8 would then load them for each byte.
const [QUOTE, CR, LF] = [0x22, 0x0d, 0x0a];

/** Undefined for a layout that has no such lines. With `allowsQuotes`, a cell may be between quotes. */
function buildLineTemplate(
  { fields, quotes, escape, comment }: ReadPlan,
  { fields: sources, delimited: { delimiter, padded, columns, skip } }: DelimitedLayout,
  forms: CellForm[],
  allowsQuotes: boolean,
): LineTemplate | undefined {
  const indexes = fields.map(({ name }) => (Object.hasOwn(sources, name) ? sources[name]?.index : undefined));
  const usedIndexes = indexes.filter((index) => index !== undefined);
  // The delimiter is one byte, which no number or time has.
  const isSupported = /^[^\w"\-.:+ \x80-\uFFFF]$/.test(delimiter) && !padded && !escape && !fields.some(isWholeRecord);
  if (!isSupported || unique(usedIndexes).length < usedIndexes.length) return undefined;
  const mark = escapeRegex(delimiter);
  const [bare, quoted] = [`[^${mark}"${SPECIAL_CHARACTERS}]`, `[^"${SPECIAL_CHARACTERS}]`];
  const fieldIndexes = Array.from({ length: columns }, (_, index) => indexes.indexOf(index));
  const cells = fieldIndexes.map((fieldIndex) => {
    const form = forms[fieldIndex];
    if (!form) return allowsQuotes && quotes ? `(?:"${quoted}*"|${bare}*)` : `${bare}*`;
    return `(?:${form.pattern ?? `${bare}+`}${allowsQuotes && quotes ? `|${buildQuotedPattern(form, quoted)}` : ''})?`;
  });
  const noRows = [
    ...skip.map((line) => `${escapeRegex(line)}[\\r\\n]`),
    String.raw`(?:[^\S\r\n]|["${mark}])*[\r\n]`,
    '\\uFEFF',
  ];
  if (comment !== undefined) noRows.push(escapeRegex(comment));
  return {
    pattern: `(?!${noRows.join('|')})${cells.join(mark)}`,
    locateCells: createCellLocator(delimiter.charCodeAt(0), fieldIndexes),
  };
}

/** `fieldIndexes` has the field of each column, or -1. */
function createCellLocator(delimiter: number, fieldIndexes: number[]): CellLocator {
  return (bytes, start, spans) => {
    let index = start - 1;
    for (const fieldIndex of fieldIndexes) {
      const cellStart = ++index;
      if (bytes[index] === QUOTE) for (index++; bytes[index++] !== QUOTE;);
      else for (let byte; (byte = bytes[index]) !== delimiter && byte !== LF && byte !== CR;) index++;
      if (fieldIndex >= 0) storeSpan(bytes, cellStart, index, spans, fieldIndex);
    }
    return index;
  };
}

/** Of a line that matches the template. Null for an empty cell. */
function readCells({ locateCells }: LineTemplate, line: string, fieldCount: number): (string | null)[] {
  const [bytes, spans] = [Buffer.from(line), new Int32Array(2 * fieldCount)];
  locateCells(bytes, 0, spans);
  return Array.from({ length: fieldCount }, (_, index) => {
    const cell = bytes.toString('utf8', spans[2 * index], spans[2 * index + 1]);
    return cell === EMPTY_CELL ? '' : cell || null;
  });
}

export function createCsvTemplateBuilder(plan: ReadPlan, layout: DelimitedLayout): TemplateBuilder {
  return (line, forms) => buildLineTemplate(plan, layout, forms, line.includes('"'));
}

/**
 * Reads a whole file. Returns its schema with what that shows, or undefined at the first line that only the pattern
 * in `compiler/readers/delimited.ts` can judge.
 */
export async function findPlainSchema(
  file: TextFile,
  plan: ReadPlan,
  layout: DelimitedLayout,
): Promise<FileSchema | undefined> {
  const { delimiter, skip } = layout.delimited;
  const encoders = plan.fields.map((field) => new CellEncoder('text', field));
  const plainLines = new PlainLineMatcher(plan.fields, createCsvTemplateBuilder(plan, layout));
  // Druid's only reader that knows quotes takes commas.
  const template = buildLineTemplate(
    plan,
    layout,
    plan.fields.map(() => ({ hasEmptyText: true })),
    delimiter === ',',
  );
  if (!template) return undefined;
  const anyLine = new RegExp(`^${template.pattern}\\n$`);
  let [lineCount, hasQuotes] = [0, false];
  for await (const block of file.streamBlocks()) {
    for (const line of plainLines.splitBlock(block)) {
      if (typeof line !== 'string') continue;
      const [text, title] = [stripTerminator(line), skip[lineCount++]];
      if (title !== undefined && title !== text) return undefined;
      if (title !== undefined) continue;
      if (!anyLine.test(`${text}\n`)) return undefined;
      hasQuotes ||= text.includes('"');
      const cells = readCells(template, `${text}\n`, plan.fields.length);
      encoders.forEach((encoder, index) => encoder.encodeValue(cells[index]));
      plainLines.learnLine(text, cells);
    }
  }
  if (file.obstacle || (file.hasByteOrderMark && skip.length === 0)) return undefined;
  const fields = plan.fields.flatMap(({ name }, index): [string, FieldSource][] => {
    const source = Object.hasOwn(layout.fields, name) ? layout.fields[name] : undefined;
    const { plainType, timeFormat } = encoders[index] ?? {};
    return source ? [[name, { ...source, plainType, timePattern: timeFormat?.jodaPattern }]] : [];
  });
  return {
    fields: Object.fromEntries(fields),
    delimited: { ...layout.delimited, plainFormat: hasQuotes ? 'csv' : 'tsv' },
  };
}
