import type { VNode } from 'preact';
import type { Handler, Point } from '../data/history.js';
import { number } from '../format.js';
import { Rate, Sparkline, Tile } from './charts.js';
import { Count, Time } from './values.js';

interface Props {
  handlers: readonly Handler[];
  points: readonly Point[] | undefined;
  deadLetters: number;
  deadLettersHref: string;
}

/** The main figures of one handler, or of several together. */
export function Figures({ handlers, points, deadLetters, deadLettersHref }: Props): VNode {
  const sum = (field: 'lag' | 'unsettled' | 'redriving'): number =>
    handlers.reduce((total, handler) => total + handler[field], 0);
  const [oldest] = handlers.flatMap(({ oldestAt }) => oldestAt ?? []).sort();
  return (
    <div class="tiles">
      <Tile title="Deliveries a second" value={<Rate points={points} />}>
        <Sparkline points={points} measure="rate" />
      </Tile>
      <Tile title="Lag" value={<Count value={sum('lag')} />}>
        <Sparkline points={points} measure="lag" />
      </Tile>
      <Tile title="Oldest message" value={<Time at={oldest} isAge />}>
        <span class="muted">
          {number(sum('unsettled'))} running or retrying
          {sum('redriving') > 0 && `, ${number(sum('redriving'))} redriven`}
        </span>
      </Tile>
      <Tile title="Dead letters" value={<Count value={deadLetters} href={deadLettersHref} />}>
        <Sparkline points={points} measure="deadLetters" />
      </Tile>
    </div>
  );
}
