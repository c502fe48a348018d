import type { ComponentChildren, VNode } from 'preact';
import type { Point } from '../data/history.js';
import { duration, number } from '../format.js';

export type Measure = Exclude<keyof Point, 'at'>;

const WIDTH = 100;
const HEIGHT = 30;
/** A chart spans at least this long, so that its first points do not look like a trend. */
const SHORTEST_SPAN = 30_000;

/** A line from zero to the highest value, with the present at the right. */
export function Sparkline({ points = [], measure }: { points?: readonly Point[]; measure: Measure }): VNode {
  const [first, last] = [points[0]?.at ?? 0, points.at(-1)?.at ?? 0];
  const highest = Math.max(0, ...points.map((point) => point[measure]));
  const x = (at: number): number => WIDTH * (1 - (last - at) / Math.max(last - first, SHORTEST_SPAN));
  const y = (value: number): number => HEIGHT - 1 - (0.85 * HEIGHT * value) / Math.max(highest, 1);
  const line = points.map((point) => `${x(point.at)},${y(point[measure])}`).join(' ');
  const summary =
    points.length > 1 ? `At most ${number(highest)} in the last ${duration(last - first)}` : 'No history yet';
  return (
    <svg class={`spark ${measure}`} viewBox={`0 0 ${WIDTH} ${HEIGHT}`} preserveAspectRatio="none" role="img">
      <title>{summary}</title>
      <line x2={WIDTH} y1={y(0)} y2={y(0)} />
      {points.length > 1 && <polygon points={`${x(first)},${y(0)} ${line} ${WIDTH},${y(0)}`} />}
      <polyline points={line} />
    </svg>
  );
}

export function Rate({ points }: { points: readonly Point[] | undefined }): VNode {
  const rate = points?.at(-1)?.rate;
  return rate === undefined ? <span class="muted">…</span> : <>{number(rate)}</>;
}

export function Tile({
  title,
  value,
  children,
}: {
  title: string;
  value: ComponentChildren;
  children: ComponentChildren;
}): VNode {
  return (
    <div class="tile">
      <span class="muted">{title}</span>
      <strong>{value}</strong>
      {children}
    </div>
  );
}
