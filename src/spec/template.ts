import { getDirectory } from '../model/file.ts';
import { ALL_TIME, type Interval } from '../model/interval.ts';
import { getBucket, getOffset, HOUR, parseTime, toZonedTime } from '../model/time.ts';
import { escapeRegex, getMax, unique } from '../model/util.ts';

const TIME_TOKENS = ['yyyy', 'MM', 'dd', 'HH'];
const PARTITION_UNITS = ['year', 'month', 'day', 'hour'] as const;
/** With or without a leading zero, as Spark writes `month=1`. */
const UNPADDED_TOKENS: Record<string, string> = { M: 'MM', d: 'dd', H: 'HH' };
/** Beside `{yyyy}` it is a capture like any other. */
const EPOCH = 'epoch';
const MAX_EPOCH_SECONDS = 9_999_999_999;
const PATH = /^s3a?:\/\/([^/{}]+)\/(.*)$/s;
const TOKEN = /\{([^{}]*)\}/g;
const MAX_CACHED_PARTITIONS = 8;
const HIVE_NULL = '__HIVE_DEFAULT_PARTITION__';

function listTokens(pattern: string): string[] {
  return [...pattern.matchAll(TOKEN)].map((match) => match[1] ?? '');
}

/** Replaces each unpadded token by its padded one, unless the pattern has that too. */
function padTokens(pattern: string): string {
  return pattern.replace(/\{([MdH])\}/g, (whole, token: string) => {
    const padded = `{${UNPADDED_TOKENS[token]}}`;
    return pattern.includes(padded) ? whole : padded;
  });
}

export function findTemplateProblem(path: string): string | undefined {
  const given = PATH.exec(path)?.[2];
  if (given === undefined) return 'must look like s3://bucket/events/{yyyy}/{MM}/{dd}/{HH}/';
  const pattern = padTokens(given);
  const tokens = listTokens(pattern);
  const finest = [...TIME_TOKENS, 'mm'].findLastIndex((token) => tokens.includes(token));
  const missing = TIME_TOKENS.slice(0, Math.max(0, finest)).filter((token) => !tokens.includes(token));
  if (missing.length > 0) return `lacks ${missing.map((token) => `{${token}}`).join(', ')} (letter case matters)`;
  const miscased = tokens.find(
    (token) =>
      /^(yyyy|dd|hh)$/i.test(token) &&
      !TIME_TOKENS.some((one) => one.toLowerCase() === token.toLowerCase() && tokens.includes(one)),
  );
  if (miscased) return `has {${miscased}}. The time tokens are {yyyy}, {MM}, {dd}, {HH} and {mm} (letter case matters)`;
  if (/[{}]/.test(pattern.replace(TOKEN, ''))) return 'has a brace without its partner';
  if (pattern.includes('*')) return 'cannot hold *: write {name} for a folder, and use source.include for files';
  if (tokens.length === 0 && /(^|\/)[^/.]*[^\W_]$/.test(pattern))
    return 'must end with /, or it would also match the folders whose names merely start so';
  const badName = tokens.find((token) => !/^[A-Za-z]\w*$/.test(token));
  if (badName !== undefined) return `has {${badName}}, which is not a name`;
  const captures = tokens.filter((token) => !TIME_TOKENS.includes(token));
  if (unique(captures).length < captures.length) return 'has the same capture twice';
  return pattern
    .split('/')
    .some((part) => listFreeCaptures(part).filter((name) => name !== 'mm' && name !== EPOCH).length > 1)
    ? 'has two captures in one folder name'
    : undefined;
}

function listFreeCaptures(pattern: string): string[] {
  return listTokens(pattern).filter((token) => !TIME_TOKENS.includes(token));
}

export interface KeyMatch {
  sourcePartition: Interval;
  captures: Record<string, string>;
  /** The key below the template. */
  rest: string;
}

/** Maps keys to their source partitions, and back. */
export class PathTemplate {
  readonly bucket: string;
  readonly pattern: string;
  /** What every key starts with. */
  readonly root: string;
  readonly captures: string[];
  /** The length of a source partition: that of the smallest time token. Undefined if the path has no time. */
  readonly unit?: (typeof PARTITION_UNITS)[number];
  /** The time tokens that may lack a leading zero. */
  readonly unpaddedTokens: string[];
  private readonly isTimedByEpoch: boolean;
  private readonly matcher: RegExp;
  private readonly partitionMatcher: RegExp;
  private readonly timeTokens: { token: string; group: string }[];
  private readonly partitions = new Map<string, Interval | undefined>();
  private lastPartition?: { prefix: string; interval?: Interval };
  readonly zone: string;

  constructor(path: string, zone: string) {
    this.zone = zone;
    const [, bucket = '', given = ''] = PATH.exec(path) ?? [];
    const pattern = padTokens(given);
    this.bucket = bucket;
    this.pattern = pattern;
    this.root = pattern.split('{')[0] ?? '';
    this.captures = listFreeCaptures(pattern);
    this.unpaddedTokens = TIME_TOKENS.filter(
      (token) => pattern.includes(`{${token}}`) && !given.includes(`{${token}}`),
    );
    this.isTimedByEpoch = this.captures.includes(EPOCH) && !pattern.includes('{yyyy}');
    this.unit = this.isTimedByEpoch
      ? 'hour'
      : PARTITION_UNITS[TIME_TOKENS.findLastIndex((token) => pattern.includes(`{${token}}`))];
    this.timeTokens = nameGroups(pattern).filter(({ token }) => TIME_TOKENS.includes(token));
    this.matcher = this.compileMatcher(pattern);
    this.partitionMatcher = this.compileMatcher(this.partitionPattern);
  }

  /** The template up to the directory in which its time is complete. Markers may lie there or anywhere below. */
  get partitionPattern(): string {
    const tokens = this.isTimedByEpoch ? [EPOCH] : TIME_TOKENS;
    const lastToken = Math.max(...tokens.map((token) => this.pattern.lastIndexOf(`{${token}}`)));
    if (lastToken < 0) return this.root;
    const slash = this.pattern.indexOf('/', lastToken);
    return slash < 0 ? this.pattern : this.pattern.slice(0, slash + 1);
  }

  isTimeToken(token: string): boolean {
    return this.isTimedByEpoch ? token === EPOCH : TIME_TOKENS.includes(token);
  }

  /** Whether the keys that this part of the template gives sort in time order. */
  sortsByTime(part: string): boolean {
    const firstSeen = unique(listTokens(part));
    return (
      this.isTimedByEpoch ||
      firstSeen.every((token, index) => token === TIME_TOKENS[index] && !this.unpaddedTokens.includes(token))
    );
  }

  /** Without a time, each directory just below the root is a source partition, and so are the root's own files. */
  getPartitionDirectory(key: string): string | undefined {
    if (this.unit) return undefined;
    const start = getDirectory(this.root).length;
    return key.slice(start, Math.max(start, key.indexOf('/', start) + 1));
  }

  match(key: string): KeyMatch | undefined {
    const found = this.matcher.exec(key);
    const sourcePartition = this.parsePartition(key);
    if (!found || !sourcePartition) return undefined;
    const captures = this.captures.flatMap((name): [string, string][] => {
      const value = found.groups?.[name] ?? '';
      return value === HIVE_NULL ? [] : [[name, unescapeDirectory(value)]];
    });
    return { sourcePartition, captures: Object.fromEntries(captures), rest: key.slice(found[0].length) };
  }

  /** A regular expression for Druid, whose first group is a capture or time token as the key spells it. */
  getCapturePattern(name: string): string {
    return this.matcher.source.replace(/\(\?<([\w$]+)>/g, (_, group) => (group === name ? '(' : '(?:'));
  }

  /** The day that the first `{yyyy}`, `{MM}` and `{dd}` of `key` would name in UTC. */
  parseUtcDay(key: string): Interval | undefined {
    const { yyyy, MM, dd } = this.matcher.exec(key)?.groups ?? {};
    return dd === undefined ? undefined : getBucket(Date.UTC(Number(yyyy), Number(MM) - 1, Number(dd)), 'day');
  }

  /** The captures that `key` spells without an escape. */
  listLiteralCaptures(key: string): string[] {
    const { groups = {} } = this.matcher.exec(key) ?? {};
    return this.captures.filter(
      (name) => groups[name] !== HIVE_NULL && groups[name] === unescapeDirectory(groups[name] ?? ''),
    );
  }

  parsePartition(key: string): Interval | undefined {
    const match = this.partitionMatcher.exec(key);
    if (!match) return undefined;
    // A listing has the keys of a directory in a row.
    if (match[0] !== this.lastPartition?.prefix)
      this.lastPartition = { prefix: match[0], interval: this.resolvePartition(match) };
    return this.lastPartition.interval && { ...this.lastPartition.interval };
  }

  private resolvePartition(match: RegExpExecArray): Interval | undefined {
    if (!this.unit) return { ...ALL_TIME };
    if (this.isTimedByEpoch) return getBucket(Number(match.groups?.[EPOCH]?.slice(0, 10)) * 1000, 'hour');
    const groups = Object.entries(match.groups ?? {}).map(([name, text]): [string, string] => [
      name,
      text.padStart(2, '0'),
    ]);
    const stamp = this.resolveStamp(Object.fromEntries(groups));
    if (this.partitions.size >= MAX_CACHED_PARTITIONS) this.partitions.clear();
    // Listings are sorted, and the recent hours are listed again and again, so this spares nearly all zone arithmetic.
    return this.partitions.getOrInsertComputed(stamp, () => {
      const time = parseTime(stamp);
      if (time === undefined) return undefined;
      const isUtc = this.zone === 'UTC';
      return this.getPartitionAt(
        isUtc ? time : Temporal.PlainDateTime.from(stamp).toZonedDateTime(this.zone).epochMilliseconds,
      );
    });
  }

  /** The start of `key` that `partitionPattern` matches. */
  getPartitionPrefix(key: string): string {
    const directory = this.getPartitionDirectory(key);
    return directory ? getDirectory(this.root) + directory : (this.partitionMatcher.exec(key)?.[0] ?? key);
  }

  getPartitionAt(time: number): Interval {
    if (this.isTimedByEpoch) return getBucket(time, 'hour');
    if (this.unit === 'year') {
      const { year } = toZonedTime(time, this.zone);
      const getStart = (offset: number): number =>
        new Temporal.PlainDate(year + offset, 1, 1).toZonedDateTime(this.zone).epochMilliseconds;
      return { start: getStart(0), end: getStart(1) };
    }
    if (this.unit !== 'hour') return getBucket(time, this.unit ?? 'all', this.zone);
    const offset = getOffset(time, this.zone);
    const start = getBucket(time + offset, 'hour').start - offset;
    const isRepeated = (other: number): boolean =>
      getBucket(other + getOffset(other, this.zone), 'hour').start === start + offset;
    return {
      start: isRepeated(start - HOUR) ? start - HOUR : start,
      end: start + (isRepeated(start + HOUR) ? 2 : 1) * HOUR,
    };
  }

  /** Fills in the time tokens of a part of the template. */
  fill(part: string, time: number, isPadded = true): string {
    // Milliseconds start with the digits of their second, so nothing after those is known.
    if (this.isTimedByEpoch)
      return part.replace(
        /\{epoch\}.*/s,
        String(Math.min(MAX_EPOCH_SECONDS, Math.max(0, Math.floor(time / 1000)))).padStart(10, '0'),
      );
    const local = new Date(time + getOffset(time, this.zone));
    const values: Record<string, number> = {
      yyyy: local.getUTCFullYear(),
      MM: local.getUTCMonth() + 1,
      dd: local.getUTCDate(),
      HH: local.getUTCHours(),
    };
    return part.replace(
      TOKEN,
      (whole, token: string) =>
        values[token]?.toString().padStart(isPadded || !this.unpaddedTokens.includes(token) ? token.length : 1, '0') ??
        whole,
    );
  }

  private compileMatcher(pattern: string): RegExp {
    const groups = nameGroups(pattern);
    const getTokenPattern = (token: string): string => {
      if (this.isTimeToken(token)) {
        if (token === EPOCH) return String.raw`\d{10}(?:\d{3})?(?!\d)`;
        return this.unpaddedTokens.includes(token) ? String.raw`\d{1,2}` : String.raw`\d{${token.length}}`;
      }
      // Two captures of any text in one name could not be told apart.
      const isShared = this.pattern
        .split('/')
        .some((part) => part.includes(`{${token}}`) && listFreeCaptures(part).length > 1);
      return isShared && token === 'mm' ? String.raw`\d\d` : isShared && token === EPOCH ? String.raw`\d+` : '[^/]+';
    };
    const source = pattern
      .split(TOKEN)
      .map((piece, index) =>
        index % 2 === 0 ? escapeRegex(piece) : `(?<${groups[(index - 1) / 2]?.group}>${getTokenPattern(piece)})`,
      );
    return new RegExp(`^${source.join('')}`);
  }

  /**
   * The local hour that a key names. Where a repeated token contradicts its first value, as in a load balancer's file
   * at midnight, it is the nearest hour of the enclosing directory, so that a listing of that hour can find the key.
   */
  private resolveStamp(groups: Record<string, string>): string {
    const conflictIndex = this.timeTokens.findIndex(({ token, group }) => groups[group] !== groups[token]);
    const stamp = formatStamp(groups);
    if (conflictIndex < 0) return stamp;
    const lastValues = Object.fromEntries(this.timeTokens.map(({ token, group }) => [token, groups[group]]));
    const precision = getMax(this.timeTokens.slice(0, conflictIndex).map(({ token }) => TIME_TOKENS.indexOf(token)));
    const clamp = (limits: Record<string, string>): Record<string, string | undefined> =>
      Object.fromEntries(TIME_TOKENS.map((token, index) => [token, (index > precision ? limits : groups)[token]]));
    if (formatStamp(lastValues) < stamp) return formatStamp(clamp({ MM: '01', dd: '01', HH: '00' }));
    const { yyyy, MM } = clamp({ MM: '12' });
    const lastDay = new Date(Date.UTC(Number(yyyy), Number(MM), 0)).getUTCDate();
    return formatStamp(clamp({ MM: '12', dd: `${lastDay}`, HH: '23' }));
  }
}

/** The part of `pattern` before each time token that repeats an earlier one. */
export function getPrefixesBeforeRepeats(pattern: string): string[] {
  const tokens = listTokens(pattern);
  return [...pattern.matchAll(TOKEN)]
    .filter(([, token = ''], index) => tokens.indexOf(token) < index)
    .map(({ index }) => pattern.slice(0, index));
}

function formatStamp({ yyyy = '1970', MM = '01', dd = '01', HH = '00' }: Record<string, string | undefined>): string {
  return `${yyyy}-${MM}-${dd}T${HH}`;
}

/** A token's first regex group has its name. A repeat gets one that no capture can have. */
function nameGroups(pattern: string): { token: string; group: string }[] {
  return listTokens(pattern).map((token, index, tokens) => ({
    token,
    group: tokens.indexOf(token) === index ? token : `$${index}`,
  }));
}

/** Hive and Spark write characters such as `/` and `:` in directory names as `%2F` and `%3A`. */
function unescapeDirectory(name: string): string {
  return name.replace(/%([0-7][0-9A-F])/g, (_, hex: string) => String.fromCharCode(parseInt(hex, 16)));
}
