export type ValueType =
  'string' | 'long' | 'double' | 'boolean' | 'timestamp' | 'strings' | 'json' | 'array' | 'null' | 'unknown';

interface FunctionInfo {
  /** Its name among Druid's native expressions, where it takes the same arguments there. */
  native?: string;
  /** `common` is the type that its arguments share. */
  returns: ValueType | 'common';
  /** The positions of the arguments that are numbers. */
  numeric?: number[];
}

function define(names: string, info: FunctionInfo): [string, FunctionInfo][] {
  return names.split(' ').map((name) => [name, { native: name.toLowerCase(), ...info }]);
}

/** The SQL functions that both engines can run. Any other is passed to MSQ as it is. */
export const FUNCTIONS = new Map<string, FunctionInfo>([
  ...define('UPPER LOWER REVERSE CONCAT REPLACE REGEXP_EXTRACT REGEXP_REPLACE LOOKUP TRIM LTRIM RTRIM', {
    returns: 'string',
  }),
  ...define('LEFT RIGHT REPEAT LPAD RPAD', { returns: 'string', numeric: [1] }),
  ...define('SUBSTRING SUBSTR', { returns: 'string', numeric: [1, 2], native: undefined }),
  ...define('LENGTH CHAR_LENGTH STRLEN', { returns: 'long', native: 'strlen' }),
  ...define('STRPOS', { returns: 'long', native: undefined }),
  ...define('PARSE_LONG', { returns: 'long' }),
  ...define('REGEXP_LIKE CONTAINS_STRING ICONTAINS_STRING', { returns: 'boolean' }),
  ...define('ABS ROUND FLOOR CEIL', { returns: 'common', numeric: [0, 1] }),
  ...define('GREATEST LEAST', { returns: 'common' }),
  ...define('COALESCE NVL NULLIF', { returns: 'common', native: undefined }),
  ...define('MOD', { returns: 'common', numeric: [0, 1], native: undefined }),
  ...define('SQRT EXP LOG10', { returns: 'double', numeric: [0] }),
  ...define('LN', { returns: 'double', numeric: [0], native: 'log' }),
  ...define('POWER', { returns: 'double', numeric: [0, 1], native: 'pow' }),
  ...define('TIME_PARSE', { returns: 'timestamp', native: 'timestamp_parse' }),
  ...define('TIME_FLOOR', { returns: 'timestamp', native: 'timestamp_floor' }),
  ...define('TIME_FORMAT', { returns: 'string', native: 'timestamp_format' }),
  ...define('TIME_EXTRACT', { returns: 'long', native: 'timestamp_extract' }),
  ...define('MILLIS_TO_TIMESTAMP', { returns: 'timestamp', numeric: [0], native: '' }),
  ...define('TIMESTAMP_TO_MILLIS', { returns: 'long', native: '' }),
]);
