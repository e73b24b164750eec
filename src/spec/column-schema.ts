import { z } from 'zod';
import { text, texts } from './values.ts';

export const MAX_COLUMNS = 2000;
const MAX_FIELDS_PER_COLUMN = 10;

export const columnName = text
  .refine((name) => !name.startsWith('__'), 'must not start with two underscores')
  .refine((name) => name === name.trim() && !/\p{Cc}/u.test(name), 'must not hold control characters or outer spaces');

export const field = z
  .union([text, z.array(text).min(1).max(MAX_FIELDS_PER_COLUMN)])
  .describe(
    "A source field, a JSONPath such as `$.geo.city`, `'{hour}'` or `'{loadTime}'`. Of a list, the first that has a value.",
  );
const constant = z.union([z.string(), z.number(), z.boolean()]).describe('The same value for every row.');
const optional = z.boolean().default(false).describe('A file may lack the field; its rows get null.');
const renamedFrom = texts.optional().describe('Its earlier name. Stored chunks are rewritten to have the new one.');
export const JSON_TYPES = ['json', 'string[]', 'long[]', 'double[]'] as const;
export const COLUMN_TYPES = ['string', 'long', 'double', 'float', 'boolean', 'strings', ...JSON_TYPES] as const;
const columnType = z.enum(COLUMN_TYPES);

function isList(type: string): boolean {
  return type === 'strings' || type.endsWith('[]');
}

function hasOneOrigin({ from, sql, value }: { from?: unknown; sql?: unknown; value?: unknown }): boolean {
  return [from, sql, value].filter((given) => given !== undefined).length <= 1;
}

export const dimension = z.union([
  columnType.transform((type) => ({ type, optional: false })),
  z
    .strictObject({
      type: columnType.describe('`strings` is a multi-value string, and `boolean` is stored as 1 or 0.'),
      from: field.optional(),
      sql: text.optional().describe('A Druid SQL expression over source fields.'),
      value: constant.optional(),
      separator: text.optional().describe('Splits one text into the values of a `strings` or array column.'),
      optional,
      renamedFrom,
    })
    .refine(hasOneOrigin, 'takes only one of from, sql and value')
    .refine(
      ({ type, sql, value }) => (sql ?? value) === undefined || !(isList(type) || type === 'json'),
      'cannot compute a strings, array or json column with sql',
    )
    .refine(
      ({ type, separator }) => !separator || isList(type),
      'takes a separator only with type: strings, or an array',
    ),
]);

export const AGGREGATES = ['sum', 'min', 'max', 'distinct', 'theta', 'quantiles'] as const;

export const metric = z.union([
  z.literal('count'),
  z
    .strictObject({
      sum: field.optional(),
      min: field.optional(),
      max: field.optional(),
      distinct: field.optional().describe('An HLL sketch of a source field.'),
      theta: field.optional().describe('A Theta sketch of a source field, which can also be intersected.'),
      quantiles: field.optional().describe('A quantiles sketch of a source field.'),
      count: z.literal(true).optional().describe('Counts source rows, for a count that needs `renamedFrom`.'),
      sql: text.optional().describe('Computes the value to aggregate, in place of the named field.'),
      type: z.enum(['long', 'double']).default('double').describe('Of a sum, min or max.'),
      size: z
        .int()
        .refine(
          (size) => size >= 16 && size <= 2 ** 21 && Number.isInteger(Math.log2(size)),
          'must be a power of 2 from 16 to 2097152',
        )
        .optional()
        .describe("Of a sketch: Druid's `size` or `k`, or 2 to the power of its `lgK`. By default, Druid's."),
      optional,
      renamedFrom,
    })
    .refine(
      ({ size, distinct, theta, quantiles }) => !size || (distinct ?? theta ?? (quantiles && size <= 32_768)),
      'takes a size only for distinct, theta, or up to 32768 for quantiles',
    )
    .refine(
      (given) => [...AGGREGATES, 'count' as const].filter((name) => given[name]).length === 1,
      `needs exactly one of ${AGGREGATES.join(', ')}, count`,
    )
    .refine(({ count, sql }) => !count || !sql, 'takes no sql with count'),
]);

export function defineColumns<T extends z.ZodType>(column: T): z.ZodRecord<typeof columnName, T> {
  return z
    .record(columnName, column)
    .refine((given) => Object.keys(given).length > 0, 'needs at least one column')
    .refine((given) => Object.keys(given).length <= MAX_COLUMNS, `has more than ${MAX_COLUMNS} columns`);
}

export const origin = z.union([
  field.transform((from) => ({ from, sql: undefined, value: undefined })),
  z
    .strictObject({ from: field.optional(), sql: text.optional(), value: constant.optional() })
    .refine(hasOneOrigin, 'takes only one of from, sql and value'),
]);
