/** Rows stay in Druid's own JSON text, since parsing would round whole numbers beyond 2^53. */
export interface Answer {
  columns: string[];
  /** Druid's native and SQL types of the columns, if they were asked for. */
  types?: string[];
  sqlTypes?: string[];
  /** Each a JSON array of plain values. */
  rows: string[];
  asOf: string | null;
}

/** The JSON text of each value. */
export function splitCells(row: string): string[] {
  return row.match(/"[^"\\]*(?:\\.[^"\\]*)*"|[^,[\]]+/g) ?? [];
}

export function asJson({ columns, rows, asOf }: Answer): string {
  return `{"columns":${JSON.stringify(columns)},"rows":[${rows.join(',')}],"asOf":${JSON.stringify(asOf)}}`;
}

/** The byte-order mark tells a spreadsheet that it is UTF-8. */
export function asCsv({ columns, rows }: Answer): string {
  const formatCell = (json: string): string =>
    json.startsWith('"') ? textCell(JSON.parse(json) as string) : json === 'null' ? '' : json;
  const lines = rows.map((row) => splitCells(row).map(formatCell));
  return `\uFEFF${[columns.map(textCell), ...lines].map((cells) => `${cells.join(',')}\r\n`).join('')}`;
}

/** An apostrophe keeps a spreadsheet from running text as a formula. */
function textCell(text: string): string {
  return `"${text.replace(/^(?=\s*[=+\-@＝＋－＠]|[\t\r\n])/, "'").replaceAll('"', '""')}"`;
}
