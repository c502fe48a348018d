import type { ComponentChildren, VNode } from 'preact';
import { withParameters } from '../route.js';
import { Empty } from './states.js';

export interface Column<Row> {
  title: string;
  cell: (row: Row) => ComponentChildren;
  /** `wide` takes the room that the others leave, and on a phone the whole width. */
  kind?: 'number' | 'wide' | 'actions';
}

interface Props<Row> {
  rows: readonly Row[];
  /** Keeps a row's elements, and so the keyboard's focus, when the rows are read again. */
  keyOf: (row: Row) => string | number;
  columns: readonly (Column<Row> | false)[];
  empty: ComponentChildren;
}

export function Table<Row>({ rows, keyOf, columns, empty }: Props<Row>): VNode {
  if (rows.length === 0) return <Empty>{empty}</Empty>;
  const shown = columns.filter((column) => column !== false);
  return (
    <table>
      <thead>
        <tr>
          {shown.map(({ title, kind }) => (
            <th key={title} scope="col" class={kind && `is-${kind}`}>
              <span class={kind === 'actions' ? 'unseen' : undefined}>{title}</span>
            </th>
          ))}
        </tr>
      </thead>
      <tbody>
        {rows.map((row) => (
          <tr key={keyOf(row)}>
            {shown.map(({ title, kind, cell }) => (
              <td key={title} data-title={title} class={kind && `is-${kind}`}>
                {cell(row)}
              </td>
            ))}
          </tr>
        ))}
      </tbody>
    </table>
  );
}

/** The links to a list's other pages. The browser's history leads to the previous one. */
export function Pages({ after, next }: { after: string | undefined; next: string | null }): VNode | null {
  if (!after && !next) return null;
  return (
    <div class="pages">
      {after && (
        <a class="button" href={withParameters({ after: undefined })}>
          First page
        </a>
      )}
      {next && (
        <a class="button" href={withParameters({ after: next })}>
          Next page
        </a>
      )}
    </div>
  );
}
