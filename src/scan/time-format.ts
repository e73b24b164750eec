const ISO_TIME = /^[12]\d{3}-\d\d-\d\d[T ][0-2]\d:[0-5]\d:[0-5]\d(?:\.\d{1,9})?(?:Z|[+-](?:0\d|1[0-4]):[0-5]\d)?$/;

export interface TimeFormat {
  jodaPattern: string;
  /** A regular expression for the texts in that format. */
  pattern: string;
  regex: RegExp;
}

/** Druid parses by a pattern a fifth faster than it parses any ISO time. */
export function findTimeFormat(text: string): TimeFormat | undefined {
  if (!ISO_TIME.test(text)) return undefined;
  const [, separator, fraction = '', zone] = /([T ])[\d:]{8}(?:\.(\d+))?(.*)/.exec(text) ?? [];
  const jodaPattern = `yyyy-MM-dd'${separator}'HH:mm:ss${fraction && `.${'S'.repeat(fraction.length)}`}${zone && 'ZZ'}`;
  const zonePattern = zone && String.raw`(?:Z|[+-](?:0\d|1[0-4]):[0-5]\d)`;
  const pattern = String.raw`[12]\d{3}-\d\d-\d\d${separator}\d\d:\d\d:\d\d${fraction && String.raw`\.\d{${fraction.length}}`}${zonePattern}`;
  return { jodaPattern, pattern, regex: new RegExp(`^${pattern}$`) };
}
