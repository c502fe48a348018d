import type { ConsumerState, NewStream, StreamConfig, StreamSource } from '../../broker/broker.js';
import {
  FORMAT,
  FORMAT_METADATA,
  LAYOUT_METADATA,
  orderSourceConsumer,
  orderStream,
  orderStreamSubject,
  SERVICE_METADATA,
} from '../../core/topology/names.js';
import { isAtLeast } from '../../core/topology/server-version.js';
import * as shape from '../../util/shape.js';
import type { KeyedOption } from './options.js';

/** How an ordered handler's messages are split. Changing any of it would put one key's messages in two places. */
export interface Layout {
  readonly consumer: string;
  /** The user's stream. */
  readonly origin: string;
  readonly filter: string;
  /** The positions of the subject tokens that form the key, counted from 0. Empty if a function computes the key. */
  readonly keyTokens: readonly number[];
  readonly partitions: number;
  /** `false` if the handler reads the user's stream directly. */
  readonly copy?: boolean;
  /** Missing for an ordered handler. */
  readonly option?: 'group';
}

const LAYOUT = shape.object({
  consumer: shape.text,
  origin: shape.text,
  filter: shape.text,
  keyTokens: shape.listOf(shape.count),
  partitions: shape.count,
});

/** Returns `undefined` if the layout is missing or corrupt. */
export function findLayout({ metadata }: Pick<StreamConfig, 'metadata'>): Layout | undefined {
  return shape.parse<Layout>(metadata?.[LAYOUT_METADATA] ?? '', LAYOUT);
}

/** @throws if the partition stream's layout is corrupt. */
export function layoutOf(config: StreamConfig): Layout {
  const layout = findLayout(config);
  if (!layout) throw new Error(corruptLayoutProblem(config));
  return layout;
}

export function corruptLayoutProblem({ name }: StreamConfig): string {
  return `The metadata ${LAYOUT_METADATA} of the stream ${name} is corrupt. Its handler restores it when it next starts.`;
}

/** Returns the layout of the consumer of an ordered handler with `copy: false`, and `undefined` for any other. */
export function directLayoutOf({ name, config }: ConsumerState): Layout | undefined {
  if (!config.metadata?.[LAYOUT_METADATA]) return undefined;
  const layout = findLayout(config);
  if (layout) return layout;
  throw new Error(
    `The metadata ${LAYOUT_METADATA} of the consumer ${name} is corrupt. Remove the consumer, and set \`startAt\`.`,
  );
}

export function optionOf(layout: Layout | undefined): KeyedOption {
  return layout?.option ?? 'ordered';
}

/** Describes how the present layout differs from the wanted one. Returns `false` if they are the same. */
export function layoutChange(present: Layout, wanted: Layout): string | false {
  return (
    (present.option !== wanted.option && `it had \`${optionOf(present)}\` before`) ||
    (present.partitions !== wanted.partitions &&
      `it had ${present.partitions} partitions, and now has ${wanted.partitions}`) ||
    (present.filter !== wanted.filter && `its subject was ${present.filter}`) ||
    (present.origin !== wanted.origin && `its stream was ${present.origin}`) ||
    (String(present.keyTokens) !== String(wanted.keyTokens) && `its \`${optionOf(wanted)}.key\` was different`)
  );
}

export function notKeyedBefore({ option }: Layout): string {
  return option ? `it had no \`${option}\` before` : 'it was not `ordered` before';
}

export function partitionFilter(partition: number): string {
  return `${partition}.>`;
}

export function partitionConsumer(consumer: string, partition: number): string {
  return `${consumer}-p${partition}`;
}

/** Returns the subject without the partition number that the server put before it. */
export function originalSubject(subject: string): string {
  return subject.slice(subject.indexOf('.') + 1);
}

/** Returns the partition stream's configuration. The server puts a partition number before each copied subject. */
export function partitionStreamConfig(
  service: string,
  layout: Layout,
  origin: { config: NewStream; serverVersion: string },
  start: { opt_start_seq?: number; opt_start_time?: string },
): NewStream {
  const tokens = layout.filter.split('.');
  const wildcardNumber = (position: number): number =>
    tokens.slice(0, position + 1).filter((token) => token === '*').length;
  const number =
    layout.partitions === 1
      ? '0'
      : `{{partition(${layout.partitions},${layout.keyTokens.map(wildcardNumber).join(',')})}}`;
  const rest = tokens.map((token, position) => (token === '*' ? `{{wildcard(${wildcardNumber(position)})}}` : token));
  return {
    name: orderStream(service, layout.consumer),
    // This subject gets no messages. It exists so that the service's partition streams can be found by subject.
    subjects: [orderStreamSubject(service, layout.consumer)],
    sources: [
      {
        name: layout.origin,
        ...start,
        // A work queue or an interest stream drops delivered messages, so it needs a consumer that waits for the copy.
        ...((origin.config.retention ?? 'limits') !== 'limits' && {
          consumer: { name: orderSourceConsumer(service, layout.consumer) } as StreamSource['consumer'],
        }),
        subject_transforms: [{ src: layout.filter, dest: [number, ...rest].join('.') }],
      },
    ],
    ...(origin.config.storage && { storage: origin.config.storage }),
    // The origin has already deduplicated the messages, by their real publish times. Servers before 2.14 allow no
    // shorter window than this.
    ...(!isAtLeast(origin.serverVersion, '2.14') && { duplicate_window: 100e6 }),
    metadata: {
      [FORMAT_METADATA]: FORMAT,
      [SERVICE_METADATA]: service,
      [LAYOUT_METADATA]: JSON.stringify(layout),
    },
  };
}

/** Returns the scheme: the settings that a backlog depends on. Only a handler with the same scheme can read it. */
export function schemeOf(
  ordering: Pick<Layout, 'keyTokens' | 'partitions' | 'copy'> & { versioned: unknown; option: KeyedOption },
): string {
  const { partitions, keyTokens, versioned, option, copy = true } = ordering;
  const order = versioned ? 'versioned' : 'arrival';
  return `${partitions}:${keyTokens.join(',')}:${option === 'group' ? 'group' : order}${copy ? '' : ':direct'}`;
}

/** Returns true if `schemeOf` made the scheme for a handler with `group`. */
export function isGroupScheme(scheme: string): boolean {
  return scheme.split(':')[2] === 'group';
}
