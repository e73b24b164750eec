import { CsvDialect, describeUnclosedQuote } from '../inspect/csv-dialect.ts';
import { FIELDS_DIRECTIVE, isWholeRecord, type DelimitedLayout } from '../inspect/delimited.ts';
import type { TextFile } from '../inspect/text.ts';
import { describeFieldCount } from '../model/file-schema.ts';
import { escapeRegex } from '../model/util.ts';
import type { ReadPlan } from '../spec/read-plan.ts';
import { createCsvTemplateBuilder } from './csv-template.ts';
import { PlainLineMatcher } from './plain-lines.ts';
import type { StagedBatch, StagedField, StagedRow } from './staged-writer.ts';

/** An optional field that the file lacks is a column of nulls, so that all of a table's staged files share a task. */
export function listCsvFields({ fields }: ReadPlan): StagedField[] {
  return fields.map((field) => ({ field, kind: isWholeRecord(field) ? 'json' : 'text' }));
}

export async function* readCsvRows(
  file: TextFile,
  plan: ReadPlan,
  layout: DelimitedLayout,
  isSample: boolean,
): AsyncGenerator<StagedBatch> {
  const { delimiter, padded, columns: columnCount, skip } = layout.delimited;
  const dialect = new CsvDialect({ ...plan, delimiter, padded });
  const blank = new RegExp(`^(?:${escapeRegex(delimiter)}|(?!${escapeRegex(delimiter)})\\s|""|\\x1A)*$`);
  const isComment = (record: string): boolean =>
    plan.comment !== undefined &&
    record.startsWith(plan.comment) &&
    (skip.length === 0 || !record.startsWith(FIELDS_DIRECTIVE));
  const isRow = (record: string): boolean => !skip.includes(record) && !blank.test(record) && !isComment(record);
  const getters = plan.fields.map((field) => {
    const index = Object.hasOwn(layout.fields, field.name) ? layout.fields[field.name]?.index : undefined;
    return isWholeRecord(field)
      ? (cells: (string | null)[]) =>
          Object.fromEntries(layout.names.slice(0, columnCount).map((name, position) => [name.trim(), cells[position]]))
      : (cells: (string | null)[]) => cells[index ?? -1];
  });
  const toRow = (content: string, cells: (string | null)[] = []): StagedRow => {
    if (cells.length >= columnCount && cells.slice(columnCount).every((cell) => cell === null))
      return { values: getters.map((getValue) => getValue(cells)), content };
    // A stray quote may have joined several rows, which must not count as one bad row.
    if (/[\r\n]/.test(content)) throw describeUnclosedQuote(content);
    return { values: [], content, malformed: describeFieldCount(columnCount, plan.quotes) };
  };

  // A sample is counted in rows, and a line with tabs is no cell of a copy.
  const hasTemplates = !isSample && !(plan.keepsContent && delimiter === '\t');
  const plainLines = new PlainLineMatcher(
    plan.fields,
    hasTemplates ? createCsvTemplateBuilder(plan, layout) : undefined,
  );
  for await (const block of file.streamBlocks()) {
    const rows: StagedBatch = [];
    let records: string[] = [];
    // The library is called once for each series of other lines.
    const parseRecords = (): void => {
      const isWellFormed = records.map((record) => dialect.isWellFormed(record));
      const parsed = dialect.parseRecords(records.filter((_, index) => isWellFormed[index])).values();
      for (const [index, record] of records.entries()) {
        const row = toRow(record, isWellFormed[index] ? parsed.next().value : undefined);
        if (!row.malformed) plainLines.learnLine(record, row.values);
        rows.push(row);
      }
      records = [];
    };
    for (const line of plainLines.splitBlock(block, () => !dialect.unclosedRecord)) {
      if (typeof line === 'string') records.push(...dialect.joinLines([line]).filter(isRow));
      if (records.length > 0 && (typeof line !== 'string' || plainLines.isLearning)) parseRecords();
      if (typeof line !== 'string') rows.push(line);
    }
    parseRecords();
    yield rows;
  }
  if (dialect.unclosedRecord) throw describeUnclosedQuote(dialect.unclosedRecord);
}
