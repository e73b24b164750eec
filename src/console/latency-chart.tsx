import type { JSX } from 'preact';
import { getMax } from '../model/util.ts';
import { getHourPath } from '../status/console-paths.ts';
import type { TableStatus } from '../status/status-views.ts';
import { describePhases, formatMinute, formatSeconds } from './format.ts';
import { Badge, Card, Rows } from './parts.tsx';

const [WIDTH, HEIGHT, LEFT, TOP, BOTTOM] = [460, 250, 44, 22, 226];
const MIN_SLOTS = 16;
const ROUND_STEPS = [1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 21_600, 86_400];

/** Backfills are left out. Each bar links to its hour. */
export function LatencyChart(table: TableStatus): JSX.Element {
  const { withinSeconds } = table.sla;
  const timed = (table.timedDeliveries ?? [])
    .flatMap(({ seconds: time, ...rest }) => (time !== undefined && rest.sla ? { ...rest, time } : []))
    .toReversed();
  const slowest = getMax([1, ...timed.map(({ time }) => time)]);
  // Far below the SLA, its line would flatten every bar.
  const showsSla = slowest > withinSeconds / 10;
  const top = 1.1 * Math.max(slowest, showsSla ? withinSeconds : 0);
  const step = ROUND_STEPS.find((candidate) => top / candidate <= 5) ?? top / 4;
  const y = (time: number): number => BOTTOM - (time / top) * (BOTTOM - TOP);
  const slot = (WIDTH - LEFT) / Math.max(MIN_SLOTS, timed.length);
  const [oldest, newest] = [timed[0], timed.at(-1)];
  if (!oldest || !newest) {
    return (
      <Card title="Latency">
        <p class="muted">No delivery under the SLA has become queryable yet.</p>
      </Card>
    );
  }
  return (
    <Card title="Latency" aside={<span class="muted">From landing to queryable</span>}>
      <svg
        class="chart"
        viewBox={`0 0 ${WIDTH} ${HEIGHT}`}
        role="group"
        aria-label={`The slowest of ${timed.length} deliveries took ${formatSeconds(slowest)}.`}
      >
        {Array.from({ length: Math.floor(top / step) + 1 }, (_, index) => index * step).map((tick) => (
          <>
            <line class="grid" x1={LEFT} x2={WIDTH} y1={y(tick)} y2={y(tick)} />
            <text x={LEFT - 6} y={y(tick) + 4} text-anchor="end">
              {tick ? formatSeconds(tick) : 0}
            </text>
          </>
        ))}
        {timed.map(({ time, landedAt, sla, hour }, index) => (
          <a href={getHourPath(table, hour)} tabindex={sla === 'missed' ? 0 : -1}>
            <g transform={`translate(${LEFT + (index + 0.15) * slot} 0)`}>
              <title>{`${formatMinute(landedAt)}: ${formatSeconds(time)}, ${sla}`}</title>
              <rect class={sla} width={slot * 0.7} y={y(time)} height={BOTTOM - y(time)} rx={1.5} />
              {sla === 'missed' && (
                <text x={slot * 0.35} y={y(time) - 4} text-anchor="middle">
                  ✕
                </text>
              )}
            </g>
          </a>
        ))}
        {showsSla && <line class="limit" x1={LEFT} x2={WIDTH} y1={y(withinSeconds)} y2={y(withinSeconds)} />}
        <text x={WIDTH} y={showsSla ? y(withinSeconds) - 5 : 11} text-anchor="end">
          SLA {formatSeconds(withinSeconds)}
          {!showsSla && ', far above'}
        </text>
        <text x={LEFT} y={HEIGHT - 6}>
          {formatMinute(oldest.landedAt)}
        </text>
        {timed.length >= MIN_SLOTS && (
          <text x={WIDTH} y={HEIGHT - 6} text-anchor="end">
            {formatMinute(newest.landedAt)}
          </text>
        )}
      </svg>
      <p class="muted">
        The <a href={getHourPath(table, newest.hour)}>latest</a> took {formatSeconds(newest.time)}:{' '}
        {describePhases(newest)}.
      </p>
      <details>
        <summary>As a table</summary>
        <Rows
          columns={['Landed', 'Took', 'SLA']}
          empty=""
          rows={timed
            .toReversed()
            .map(({ landedAt, time, hour, sla = '' }) => [
              <a href={getHourPath(table, hour)}>{formatMinute(landedAt)}</a>,
              formatSeconds(time),
              <Badge state={sla} />,
            ])}
        />
      </details>
    </Card>
  );
}
