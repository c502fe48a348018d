import type { VNode } from 'preact';
import { LetterButtons } from '../actions/letter-change.js';
import { Panel } from '../components/layout.js';
import { Table } from '../components/table.js';
import { Badge, Count, Time } from '../components/values.js';
import { useDashboard } from '../context.js';
import type { Handler } from '../data/history.js';
import { counted, number } from '../format.js';
import { links } from '../links.js';

type Ordered = NonNullable<Handler['ordered']>;

const PARKED_KEYS_SHOWN = 50;
const HOT_KEYS_SHOWN = 10;

interface ParkedProps {
  service: string;
  consumer: string;
  ordered: Ordered;
  redactedKeys: readonly string[];
}

export function ParkedKeys({ service, consumer, ordered, redactedKeys }: ParkedProps): VNode {
  const { readOnly } = useDashboard();
  const { parkedKeys, waitingKeys } = ordered;
  const rows = parkedKeys.slice(0, PARKED_KEYS_SHOWN).map((parked, index) => ({
    ...parked,
    index,
    isRedacted: redactedKeys.includes(parked.key),
  }));
  const hint = [
    'A parked key runs nothing until it is freed, so that its messages stay in order.',
    waitingKeys > 0 && `${counted(waitingKeys, 'other key')} will continue without help.`,
    parkedKeys.length > rows.length && `These are the first ${rows.length}. The dead letters have them all.`,
  ];
  const buttons = ({ key, isRedacted }: (typeof rows)[number]): VNode =>
    isRedacted ? (
      <a href={links.letters(service, { consumer })}>Free it from its dead letters</a>
    ) : (
      <LetterButtons
        selection={{ service, consumer, key }}
        texts={['Free…', 'Discard…']}
        what={
          <>
            All messages of the parked key <code>{key}</code>
          </>
        }
      />
    );
  return (
    <Panel title="Parked keys" hint={hint.filter(Boolean).join(' ')}>
      <Table
        rows={rows}
        keyOf={({ key, index, isRedacted }) => (isRedacted ? index : key)}
        empty="No key is parked."
        columns={[
          {
            title: 'Key',
            cell: ({ key, isRedacted }) => (
              <a class="code" href={links.letters(service, { consumer, key: isRedacted ? undefined : key })}>
                {key}
              </a>
            ),
          },
          { title: 'Error', kind: 'wide', cell: ({ error }) => <span class="error-text">{error}</span> },
          { title: 'Reason', cell: ({ reason }) => <Badge tone="plain">{reason}</Badge> },
          { title: 'Parked', kind: 'number', cell: ({ parkedAt }) => <Time at={parkedAt} /> },
          !readOnly && { title: 'Actions', kind: 'actions', cell: buttons },
        ]}
      />
    </Panel>
  );
}

export function Partitions({ partitions }: { partitions: Ordered['partitions'] }): VNode {
  return (
    <Panel title="Partitions" hint="One worker at a time owns a partition.">
      <Table
        rows={partitions}
        keyOf={({ partition }) => partition}
        empty="The partitions are gone."
        columns={[
          { title: 'No.', cell: ({ partition }) => partition },
          {
            title: 'Owner',
            kind: 'wide',
            cell: ({ owner }) => (owner ? <code>{owner}</code> : <Badge tone="warn">No owner</Badge>),
          },
          { title: 'Runs/s', kind: 'number', cell: ({ rate }) => <Count value={rate} /> },
          { title: 'Lag', kind: 'number', cell: ({ lag }) => <Count value={lag} /> },
          { title: 'Unsettled', kind: 'number', cell: ({ unsettled }) => <Count value={unsettled} /> },
        ]}
      />
    </Panel>
  );
}

export function HotKeys({ keys }: { keys: Ordered['hotKeys'] }): VNode {
  return (
    <Panel title="Hot keys" hint="At 100%, one of a key's messages is running all the time.">
      <Table
        rows={keys.slice(0, HOT_KEYS_SHOWN).map((load, rank) => ({ ...load, rank }))}
        keyOf={({ rank }) => rank}
        empty="No key has been busy recently."
        columns={[
          { title: 'Key', kind: 'wide', cell: ({ key }) => <code>{key}</code> },
          { title: 'Partition', kind: 'number', cell: ({ partition }) => partition },
          { title: 'Runs/s', kind: 'number', cell: ({ rate }) => number(rate) },
          { title: 'Busy', kind: 'number', cell: ({ busy }) => `${number(100 * busy)}%` },
        ]}
      />
    </Panel>
  );
}

export function GroupBacklogs({ groups }: { groups: NonNullable<Handler['groups']> }): VNode {
  const hint = `${counted(groups.backlog, 'message')} in the backlogs of ${counted(groups.waitingGroups, 'group')}.`;
  return (
    <Panel title="Waiting groups" hint={hint}>
      <Table
        rows={groups.backlogs.map((backlog, rank) => ({ ...backlog, rank }))}
        keyOf={({ rank }) => rank}
        empty="No group has a backlog."
        columns={[
          { title: 'Group', kind: 'wide', cell: ({ key }) => <code>{key}</code> },
          { title: 'Messages', kind: 'number', cell: ({ messages }) => number(messages) },
        ]}
      />
    </Panel>
  );
}
