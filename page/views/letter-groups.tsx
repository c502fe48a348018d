import type { VNode } from 'preact';
import { useState } from 'preact/hooks';
import type { LetterFilter } from '../../lib/dashboard/protocol.js';
import { LetterButtons } from '../actions/letter-change.js';
import { Panel } from '../components/layout.js';
import { Loaded, Loading } from '../components/states.js';
import { Table } from '../components/table.js';
import { Badge, ErrorText, HandlerLink, Time } from '../components/values.js';
import { useDashboard } from '../context.js';
import type { Answer } from '../data/api.js';
import type { Handler } from '../data/history.js';
import { useRead } from '../data/use-read.js';
import { counted, number } from '../format.js';
import { withParameters } from '../route.js';

type Group = Answer<'groups'>['groups'][number];

export interface LettersProps {
  service: string;
  filter: LetterFilter;
  handlers: readonly Handler[];
}

const INTERVAL = 5000;
const WHILE_READING = 100;
const SHOWN_AT_A_TIME = 10;

export function LetterGroups(props: LettersProps): VNode {
  const { service, filter } = props;
  const reading = useRead('groups', { service, ...filter }, ({ unread }) => (unread > 0 ? WHILE_READING : INTERVAL));
  const [shown, setShown] = useState(SHOWN_AT_A_TIME);
  const allGroups = filter.group && (
    <a href={withParameters({ group: undefined, after: undefined })}>Show all groups</a>
  );
  return (
    <Panel title="Groups" hint="By handler, reason and error, apart from ids and numbers." actions={allGroups}>
      <Loaded reading={reading}>
        {({ groups, unread, ungrouped }) => (
          <>
            {unread > 0 && (
              <Loading>About {counted(unread, 'dead letter')} left to read. The counts will grow.</Loading>
            )}
            {(unread === 0 || groups.length > 0) && <GroupTable {...props} groups={groups.slice(0, shown)} />}
            {ungrouped > 0 && (
              <p class="state">
                {counted(ungrouped, 'dead letter')} in no group: corrupt, or past the limit of groups.
              </p>
            )}
            {groups.length > shown && (
              <div class="pages">
                <button onClick={() => setShown(shown + 5 * SHOWN_AT_A_TIME)}>
                  Show more of {counted(groups.length, 'group')}
                </button>
              </div>
            )}
          </>
        )}
      </Loaded>
    </Panel>
  );
}

function GroupTable({ service, filter, handlers, groups }: LettersProps & { groups: readonly Group[] }): VNode {
  const { readOnly } = useDashboard();
  const isNarrowed = [filter.key, filter.subject, filter.since, filter.until].some(Boolean);
  const errorOf = ({ error, pattern }: Group): VNode => (
    <ErrorText error={{ name: error.name, message: pattern || '(no message)' }} />
  );
  const summary = (group: Group): VNode => (
    <>
      <a href={withParameters({ group: group.id, after: undefined })}>{errorOf(group)}</a>
      <span class="sub">
        <HandlerLink service={service} consumer={group.consumer} handlers={handlers} />
        {group.error.message !== group.pattern && <span class="error-text">For example: {group.error.message}</span>}
      </span>
    </>
  );
  const buttons = (group: Group): VNode => (
    <LetterButtons
      selection={{ service, ...filter, consumer: group.consumer, group: group.id }}
      what={
        <>
          {errorOf(group)}
          <span class="sub">
            {isNarrowed ? 'Those of the group that match the filters' : 'The whole group'}, in the consumer{' '}
            {group.consumer}
          </span>
        </>
      }
    />
  );
  return (
    <Table
      rows={groups}
      keyOf={({ id }) => id}
      empty={Object.values(filter).some(Boolean) ? 'No dead letter matches the filters.' : 'There are no dead letters.'}
      columns={[
        { title: 'Error', kind: 'wide', cell: summary },
        { title: 'Reason', cell: ({ reason }) => <Badge tone="plain">{reason}</Badge> },
        { title: 'Count', kind: 'number', cell: ({ count }) => <strong>{number(count)}</strong> },
        { title: 'First', kind: 'number', cell: ({ firstAt }) => <Time at={firstAt} /> },
        { title: 'Last', kind: 'number', cell: ({ lastAt }) => <Time at={lastAt} /> },
        !readOnly && { title: 'Actions', kind: 'actions', cell: buttons },
      ]}
    />
  );
}
