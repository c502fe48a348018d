import type { ComponentChildren, VNode } from 'preact';
import type { ApiError } from '../data/api.js';
import type { Reading } from '../data/use-read.js';
import { moment } from '../format.js';
import { Prose } from './prose.js';

/** Shows data once it is there, and until then that it is loading, or why it is not. */
export function Loaded<T>({
  reading,
  children,
}: {
  reading: Reading<T>;
  children: (data: T) => ComponentChildren;
}): VNode {
  const { data, error } = reading;
  if (data === undefined) return error ? <Failure error={error} /> : <Loading />;
  return (
    <>
      {error && <Failure error={error} isBesideData />}
      {children(data)}
    </>
  );
}

export function Loading({ children = 'Loading…' }: { children?: ComponentChildren }): VNode {
  return <p class="state loading">{children}</p>;
}

export function Empty({ children }: { children: ComponentChildren }): VNode {
  return <p class="state">{children}</p>;
}

interface FailureProps {
  error: ApiError;
  /** When the data that is still shown was read. */
  dataFrom?: string;
  /** The page's own banner, which has `dataFrom`, hides such a failure. */
  isBesideData?: boolean;
}

export function Failure({ error, dataFrom, isBesideData }: FailureProps): VNode {
  return (
    <p class={`banner bad ${isBesideData ? 'beside-data' : ''}`} role="alert">
      {error.isDisconnection && <strong>Disconnected. </strong>}
      <Prose text={error.message} />
      {dataFrom && ` What you see is from ${moment(dataFrom)}.`}
      {isBesideData && ' What you see may be out of date.'}
      {error.isDisconnection && ' Trying again…'}
    </p>
  );
}
