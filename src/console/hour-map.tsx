import type { JSX } from 'preact';
import { useLayoutEffect, useRef, useState } from 'preact/hooks';
import { formatInterval, includes, isAllTime, overlap, parseInterval, type Interval } from '../model/interval.ts';
import { DAY, getBucket, HOUR, splitIntoHours } from '../model/time.ts';
import { formatBytes, formatCount, groupBy } from '../model/util.ts';
import { getHourPath } from '../status/console-paths.ts';
import type { ChunkView } from '../status/views.ts';
import { ActionButton } from './actions.tsx';
import { getServerTime } from './api.ts';
import { formatHours, formatMinute } from './format.ts';
import { Card, LiveBadge } from './parts.tsx';

const DAYS_PER_PAGE = 14;
const SIGNS = { incomplete: '◐', outdated: '↻', held: '!', dropped: '✕' };
const FUTURE_STYLE = { style: 'future', sign: '', label: 'not begun' };
const STEPS: Record<string, number> = {
  ArrowUp: DAY,
  ArrowDown: -DAY,
  PageUp: DAYS_PER_PAGE * DAY,
  PageDown: -DAYS_PER_PAGE * DAY,
};

interface Props {
  datasource: string;
  cluster?: string;
  chunks: ChunkView[];
}

type Chunk = ChunkView & Interval;

/** A state that needs attention shows first. A complete chunk shows its tier. */
function getCellStyle(chunk: Chunk | undefined): { style: string; sign: string; label: string } {
  if (!chunk) return { style: 'none', sign: '', label: 'no rows' };
  const { state, tier, granularity, verified } = chunk;
  if (verified === 'differs') return { style: 'held', sign: '≠', label: 'differs from its files' };
  if (state !== 'complete') return { style: state, sign: SIGNS[state], label: state };
  if (tier === 'fresh')
    return { style: 'fresh', ...(verified ? { sign: '=', label: 'verified' } : { sign: '✓', label: 'complete' }) };
  const isCoarse = ['day', 'week', 'month'].includes(granularity);
  const sign = isCoarse || granularity === 'hour' ? granularity.charAt(0).toUpperCase() : 'T';
  return { style: isCoarse ? 'coarse' : 'aged', sign, label: tier };
}

function describeVerification({ verified }: ChunkView): string {
  return verified ? `; verify found it ${verified === 'equal' ? 'equal to' : 'different from'} its files` : '';
}

/** A day's hours, with those of one chunk as one cell. */
function listCells(day: number, chunks: Chunk[]): (Interval & { chunk?: Chunk })[] {
  const hours = splitIntoHours([{ start: day, end: day + DAY }]).map((hour) => ({
    ...hour,
    chunk: chunks.find((chunk) => overlap(chunk, hour)),
  }));
  return groupBy(hours, ({ chunk, start }) => chunk?.interval ?? start).map((group) => ({
    ...group[0],
    end: group[0].start + group.length * HOUR,
  }));
}

export function Chunks(props: Props): JSX.Element {
  const whole = props.chunks.find(({ interval }) => isAllTime(parseInterval(interval)));
  if (!whole) return <HourMap {...props} />;
  return (
    <Card title="Snapshot">
      <p>
        <LiveBadge state={whole.state} /> The table is one chunk, which each snapshot replaces whole
        {describeVerification(whole)}.
      </p>
    </Card>
  );
}

function HourMap({ datasource, cluster, chunks: views }: Props): JSX.Element {
  const all = views.map((view): Chunk => ({
    ...view,
    ...parseInterval(view.interval),
    state: view.held ? 'held' : view.state,
  }));
  const now = getServerTime();
  const today = getBucket(now, 'day').start;
  const first = Math.min(today, getBucket(all[0]?.start ?? now, 'day').start);
  const last = Math.max(today, getBucket((all.at(-1)?.end ?? now) - 1, 'day').start);
  const [chosen, choose] = useState<number>();
  const at = chosen ?? getBucket(now, 'hour').start;
  const move = (time: number): void => choose(Math.min(last + DAY - HOUR, Math.max(first, time)));
  const grid = useRef<HTMLTableElement>(null);
  const byKeyboard = useRef(false);
  useLayoutEffect(() => {
    if (byKeyboard.current) grid.current?.querySelector<HTMLElement>('[tabindex="0"]')?.focus();
    byKeyboard.current = false;
  }, [at]);

  // The first page ends today, whenever the last rows came. Rows in the future are on negative pages.
  const page = Math.floor((today - getBucket(at, 'day').start) / DAY / DAYS_PER_PAGE);
  const top = today - page * DAYS_PER_PAGE * DAY;
  const days = Array.from({ length: DAYS_PER_PAGE }, (_, index) => top - index * DAY).filter(
    (day) => first <= day && day <= last,
  );
  const chunks = all.filter((chunk) => overlap(chunk, { start: top - (DAYS_PER_PAGE - 1) * DAY, end: top + DAY }));
  const selected = chunks.find((chunk) => includes(chunk, at));
  const { start, end } = selected ?? getBucket(at, 'hour');
  const onKeyDown = (event: KeyboardEvent): void => {
    if (event.key === 'Enter') return location.assign(getHourPath({ datasource, cluster }, at));
    const step = { ...STEPS, ArrowLeft: start - HOUR - at, ArrowRight: end - at }[event.key];
    if (step === undefined) return;
    event.preventDefault();
    byKeyboard.current = true;
    move(at + step);
  };

  const paging = (last > today || today - first >= DAYS_PER_PAGE * DAY) && (
    <span class="line">
      <button disabled={days.includes(last)} onClick={() => move(at + DAYS_PER_PAGE * DAY)}>
        Newer
      </button>
      <button disabled={days.includes(first)} onClick={() => move(at - DAYS_PER_PAGE * DAY)}>
        Older
      </button>
    </span>
  );
  return (
    <Card title="Hours" aside={paging}>
      <div class="scroll">
        <table
          class="map"
          role="grid"
          aria-label="Days by hours. Move with the arrow keys, and open an hour with Enter."
          ref={grid}
          onKeyDown={onKeyDown}
        >
          <thead>
            <tr>
              <th />
              {Array.from({ length: 24 }, (_, hour) => (
                <th scope="col">{hour}</th>
              ))}
            </tr>
          </thead>
          <tbody>
            {days.map((day) => (
              <tr key={day}>
                <th scope="row">{formatMinute(day).slice(0, 10)}</th>
                {listCells(day, chunks).map((cell) => {
                  const { style, sign, label } =
                    cell.start > now && !cell.chunk ? FUTURE_STYLE : getCellStyle(cell.chunk);
                  return (
                    <td
                      key={cell.start}
                      class={`cell ${style}`}
                      colSpan={(cell.end - cell.start) / HOUR}
                      tabIndex={includes(cell, at) ? 0 : -1}
                      aria-selected={includes(cell, at)}
                      aria-label={`${formatMinute(cell.start)}: ${label}`}
                      title={`${formatMinute(cell.start)}: ${label}`}
                      onClick={() => choose(cell.start)}
                    >
                      {sign}
                    </td>
                  );
                })}
              </tr>
            ))}
          </tbody>
        </table>
      </div>
      <ul class="legend">
        {groupBy(chunks.toReversed().map(getCellStyle), ({ label }) => label).map(([{ style, sign, label }]) => (
          <li>
            <span class={`cell ${style}`} aria-hidden="true">
              {sign}
            </span>{' '}
            {label}
          </li>
        ))}
      </ul>
      <p class="line item">
        <span class="full" role="status">
          <strong>{formatHours([formatInterval({ start, end })])}</strong>
          <br />
          {selected
            ? `${selected.state}, ${selected.tier}, ${formatCount(selected.segments, 'segment')}, ${formatBytes(selected.bytes)}${describeVerification(selected)}`
            : 'no rows'}
        </span>
        <a href={getHourPath({ datasource, cluster }, at)}>Open this hour</a>
        <ActionButton operation="trigger" datasource={datasource} range={{ start, end }}>
          Trigger these hours
        </ActionButton>
        <ActionButton operation="verify" datasource={datasource} cluster={cluster} range={{ start, end }}>
          Verify these hours
        </ActionButton>
        <ActionButton operation="rebuild" datasource={datasource} cluster={cluster} range={{ start, end }}>
          Rebuild these hours
        </ActionButton>
      </p>
    </Card>
  );
}
