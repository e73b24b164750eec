import type { S3Object } from '../model/file.ts';
import type { Interval } from '../model/interval.ts';
import { DAY, HOUR, splitIntoHours } from '../model/time.ts';
import { getMax, unique } from '../model/util.ts';
import type { ObjectStore } from '../s3/object-store.ts';
import { getPrefixesBeforeRepeats, type PathTemplate } from '../spec/template.ts';

/** Up to this length, a template that does not sort by time is listed day by day instead of whole. */
const DAILY_LISTING_MS = 400 * DAY;
const SHORT_RANGE_MS = 4 * HOUR;
const MAX_ROOT_PAGES = 2;
const largeRoots = new WeakSet<PathTemplate>();

/** Lists at least every key of the source partitions that start in the range, with as few calls as the template allows. */
export async function scanKeys(
  store: ObjectStore,
  template: PathTemplate,
  range: Interval,
  onCall?: () => void,
): Promise<S3Object[]> {
  const found = new Map<string, S3Object>();
  const collectPrefix = async (prefix: string, first?: string, last?: string): Promise<void> => {
    // StartAfter is exclusive, so it must be a little short of the first key that can match.
    const startAfter = first?.slice(0, -1);
    for await (const { objects } of store.list({
      bucket: template.bucket,
      prefix,
      startAfter: startAfter || undefined,
    })) {
      onCall?.();
      for (const object of objects) found.set(object.key, object);
      if (last !== undefined && (objects.at(-1)?.key.slice(0, last.length) ?? '') > last) return;
    }
  };
  if (!template.unit) {
    await collectPrefix(template.root);
    return [...found.values()];
  }
  const wholeRoot = await listSmallRoot(store, template, onCall);
  if (wholeRoot) return wholeRoot;
  // A directory for an hour that the clocks skipped counts as the next hour, but sorts before it.
  const from = template.zone === 'UTC' ? range.start : range.start - HOUR;

  for (const { root, rest } of await expandLeadingCaptures(store, template, '', template.partitionPattern)) {
    const head = rest.slice(0, findFirstCapture(template, rest)?.index);
    if (template.sortsByTime(head)) {
      const [first, last] = [root + template.fill(head, from), root + template.fill(head, range.end - 1)];
      await collectPrefix(getCommonPrefix(first, last), first, last);
    } else if (range.end - range.start <= DAILY_LISTING_MS) {
      for (const prefix of listPrefixes(template, head, { start: from, end: range.end }))
        await collectPrefix(root + prefix);
    } else {
      await collectPrefix(root + head.slice(0, head.indexOf('{')));
    }
    for (const prefix of getBoundaryPrefixes(template, head, { start: from, end: range.end }))
      await collectPrefix(root + prefix);
  }
  return [...found.values()];
}

/** Where a capture comes before the time, each of its values costs a call. Up to some size, listing all keys is cheaper. */
async function listSmallRoot(
  store: ObjectStore,
  template: PathTemplate,
  onCall?: () => void,
): Promise<S3Object[] | undefined> {
  const { bucket, root, partitionPattern } = template;
  if (largeRoots.has(template) || findFirstCapture(template, partitionPattern)?.index !== root.length) return undefined;
  const objects: S3Object[][] = [];
  for await (const page of store.list({ bucket, prefix: root })) {
    onCall?.();
    if (objects.push(page.objects) <= MAX_ROOT_PAGES) continue;
    largeRoots.add(template);
    return undefined;
  }
  return objects.flat();
}

/** One for each day, or for each hour of a short range. */
function listPrefixes(template: PathTemplate, head: string, range: Interval): string[] {
  const dateEnd = getMax(['{yyyy}', '{MM}', '{dd}'].map((token) => head.indexOf(token) + token.length));
  const hourIndex = head.indexOf('{HH}');
  const part = range.end - range.start > SHORT_RANGE_MS && hourIndex >= dateEnd ? head.slice(0, hourIndex) : head;
  const times = splitIntoHours([range]).flatMap((hour) => [hour.start, hour.end - 1]);
  return unique(times.flatMap((time) => [template.fill(part, time), template.fill(part, time, false)]));
}

/** The directories whose first or last hour is in `range`, since that hour also has the keys that contradict them. */
function getBoundaryPrefixes(template: PathTemplate, head: string, range: Interval): string[] {
  const outers = getPrefixesBeforeRepeats(head).filter(
    (outer) => template.fill(outer, range.start - 1) !== template.fill(outer, range.end),
  );
  if (outers.length === 0) return [];
  // Other listings have no gaps between their ends.
  const hasGaps = !template.sortsByTime(head) && range.end - range.start <= DAILY_LISTING_MS + HOUR;
  const times = [range.start, range.end - 1, ...(hasGaps ? splitIntoHours([range]).map(({ start }) => start) : [])];
  const prefixes = unique(outers.flatMap((outer) => times.map((time) => template.fill(outer, time))));
  return prefixes.filter((prefix) => !prefixes.some((other) => other !== prefix && prefix.startsWith(other)));
}

function findFirstCapture(template: PathTemplate, pattern: string): RegExpExecArray | undefined {
  return [...pattern.matchAll(/\{(\w+)\}/g)].find(([, token = '']) => !template.isTimeToken(token));
}

/** Where a capture's directory comes before any time token, each such directory is a root of its own. */
async function expandLeadingCaptures(
  store: ObjectStore,
  template: PathTemplate,
  root: string,
  rest: string,
): Promise<{ root: string; rest: string }[]> {
  const capture = findFirstCapture(template, rest);
  const slash = capture ? rest.indexOf('/', capture.index) : -1;
  if (!capture || slash < 0 || rest.slice(0, slash).split('{').length > 2) return [{ root, rest }];
  const roots = [];
  for await (const { directories } of store.list({
    bucket: template.bucket,
    prefix: root + rest.slice(0, capture.index),
    shallow: true,
  })) {
    for (const directory of directories)
      roots.push(...(await expandLeadingCaptures(store, template, directory, rest.slice(slash + 1))));
  }
  return roots;
}

function getCommonPrefix(a: string, b: string): string {
  let length = 0;
  while (length < a.length && a[length] === b[length]) length++;
  return a.slice(0, length);
}
