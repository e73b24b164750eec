// Druid's SQL API: its request, its result formats and its errors.
import { z } from 'zod';
import { splitCells, type Answer } from './answer.ts';
import { parameterList } from './parameters.ts';
import { requestedGroups } from './tickets.ts';

const RESULT_FORMATS = ['object', 'objectLines', 'array', 'arrayLines', 'csv'] as const;

/** Druid takes a context's numbers and booleans as text too. */
const count = z.coerce.number<number | string>().int().min(0).nullish();

/** None of these keys changes which rows a query reads. All others are dropped. */
const queryContext = z.object({
  sqlTimeZone: z
    .string()
    .regex(/^[\w/:+-]{1,64}$/, 'must be a time zone')
    .nullish(),
  useApproximateCountDistinct: z.union([z.boolean(), z.stringbool()]).nullish(),
  timeout: count.describe('Milliseconds, up to reports.timeout.'),
  sqlOuterLimit: count,
});
export type QueryContext = z.infer<typeof queryContext>;

export const sqlRequest = z
  .object({
    query: z.string(),
    parameters: parameterList,
    groups: requestedGroups,
    resultFormat: z
      .preprocess(
        (name) => RESULT_FORMATS.find((format) => format.toLowerCase() === String(name).toLowerCase()) ?? name,
        z.enum(RESULT_FORMATS),
      )
      .nullish(),
    header: z.boolean().nullish(),
    typesHeader: z.boolean().nullish(),
    sqlTypesHeader: z.boolean().nullish(),
    context: queryContext.nullish().describe('Other keys are ignored.'),
  })
  .refine(({ header, typesHeader, sqlTypesHeader }) => header || !(typesHeader || sqlTypesHeader), {
    path: ['header'],
    message: 'must be true for typesHeader or sqlTypesHeader',
  });

export function formatResult(
  { columns, types = [], sqlTypes = [], rows }: Answer,
  { resultFormat, header, typesHeader, sqlTypesHeader }: z.infer<typeof sqlRequest>,
): { contentType: string; body: string } {
  const format = resultFormat ?? 'object';
  const headerRows = [header && columns, typesHeader && types, sqlTypesHeader && sqlTypes].flatMap((cells) =>
    cells ? JSON.stringify(cells) : [],
  );
  let lines = [...headerRows, ...rows];
  if (format === 'csv') lines = lines.map((row) => splitCells(row).map(formatCsvCell).join(','));
  if (format.startsWith('object')) {
    const keys = columns.map((name) => `${JSON.stringify(name)}:`);
    const formatObject = (cells: string[]): string => `{${cells.map((cell, index) => keys[index] + cell).join(',')}}`;
    const describeColumn = (_name: string, index: number): string =>
      typesHeader || sqlTypesHeader
        ? JSON.stringify({
            type: typesHeader ? types[index] : undefined,
            sqlType: sqlTypesHeader ? sqlTypes[index] : undefined,
          })
        : 'null';
    lines = [...(header ? [columns.map(describeColumn)] : []), ...rows.map(splitCells)].map(formatObject);
  }
  if (format === 'object' || format === 'array')
    return { contentType: 'application/json', body: `[${lines.join(',')}]\n` };
  // An empty line shows that the result is whole.
  const body = `${lines.map((line) => `${line}\n`).join('')}\n`;
  return { contentType: `text/${format === 'csv' ? 'csv' : 'plain'}; charset=utf-8`, body };
}

function formatCsvCell(json: string): string {
  const text = json.startsWith('"') ? (JSON.parse(json) as string) : json === 'null' ? '' : json;
  return /[",\r\n]/.test(text) ? `"${text.replaceAll('"', '""')}"` : text;
}

const ERROR_CATEGORIES: Record<number, string> = {
  401: 'UNAUTHORIZED',
  403: 'FORBIDDEN',
  429: 'CAPACITY_EXCEEDED',
  500: 'RUNTIME_FAILURE',
  502: 'RUNTIME_FAILURE',
  504: 'TIMEOUT',
};

/** Has the fields of both Druid's present format and its earlier one, since clients read either. */
export function formatDruidError(errorMessage: string, status: number): object {
  const category = ERROR_CATEGORIES[status] ?? 'INVALID_INPUT';
  const errorCode = category === 'INVALID_INPUT' ? 'invalidInput' : 'general';
  const persona = category === 'RUNTIME_FAILURE' ? 'OPERATOR' : 'USER';
  return {
    error: 'druidException',
    errorCode,
    persona,
    category,
    errorMessage,
    context: {},
    errorClass: null,
    host: null,
  };
}
