import type { VNode } from 'preact';
import type { LetterFilter } from '../../lib/dashboard/protocol.js';
import { LetterButtons } from '../actions/letter-change.js';
import { type Filter, Filters, handlerFilter } from '../components/filters.js';
import { Panel, Title } from '../components/layout.js';
import { Loaded } from '../components/states.js';
import { Pages, Table } from '../components/table.js';
import { Badge, ErrorText, HandlerLink, Time } from '../components/values.js';
import { useRead } from '../data/use-read.js';
import { moment } from '../format.js';
import { links, type Parameters } from '../links.js';
import { REASONS } from '../reasons.js';
import { LetterGroups, type LettersProps } from './letter-groups.js';

const FILTERS: readonly Filter[] = [
  { name: 'subject', label: 'Subject', example: 'orders.42.>' },
  { name: 'reason', label: 'Reason', choices: Object.keys(REASONS).map((reason) => [reason, reason]) },
  { name: 'key', label: 'Parked key' },
  { name: 'since', label: 'Failed since', isTime: true },
  { name: 'until', label: 'Failed before', isTime: true },
];
const INTERVAL = 10_000;
/** The server remembers what it has read, so asking again searches further. */
const WHILE_SEARCHING = 500;

export function LettersView({
  service,
  parameters,
  handlers,
}: Omit<LettersProps, 'filter'> & { parameters: Parameters }): VNode {
  const { consumer, group, key, subject, reason, since, until, after } = parameters;
  const props = { service, handlers, filter: { consumer, group, key, subject, reason, since, until } };
  const conditions = describe(props.filter);
  return (
    <>
      <Title text="Dead letters" detail="Messages that a handler gave up on. Redrive one to run it again.">
        <LetterButtons
          selection={{ service, ...props.filter }}
          texts={conditions ? ['Redrive matching…', 'Discard matching…'] : ['Redrive all…', 'Discard all…']}
          what={`All dead letters of ${service}${conditions && ` with ${conditions}`}`}
        />
      </Title>
      <Filters filters={[handlerFilter(handlers), ...FILTERS]} parameters={parameters} />
      <LetterGroups {...props} />
      <LetterList {...props} after={after} />
    </>
  );
}

function describe(filter: LetterFilter): string {
  const { since, until, ...named } = filter;
  const time = (text: string): string => (Number.isNaN(Date.parse(text)) ? text : moment(text));
  return [
    ...Object.entries(named).map(([name, value]) => value && `the ${name} ${value}`),
    since && `a failure since ${time(since)}`,
    until && `a failure before ${time(until)}`,
  ]
    .filter(Boolean)
    .join(', ');
}

function LetterList({ service, filter, handlers, after }: LettersProps & { after: string | undefined }): VNode {
  const reading = useRead('letters', { service, ...filter, after }, ({ letters, next }) =>
    letters.length === 0 && next ? WHILE_SEARCHING : INTERVAL,
  );
  return (
    <Panel title="Messages" hint="The oldest first, and then those of parked keys.">
      <Loaded reading={reading}>
        {({ letters, next }) => (
          <>
            <Table
              rows={letters}
              keyOf={({ id }) => id}
              empty={next ? 'None so far. The search goes on…' : 'No dead letters here.'}
              columns={[
                {
                  title: 'Message',
                  kind: 'wide',
                  cell: ({ id, subject, consumer }) => (
                    <>
                      <a class="code" href={links.letter(service, id)}>
                        {subject || id}
                      </a>
                      <span class="sub">
                        <HandlerLink service={service} consumer={consumer} handlers={handlers} />
                      </span>
                    </>
                  ),
                },
                { title: 'Error', kind: 'wide', cell: ({ error }) => <ErrorText error={error} /> },
                { title: 'Reason', cell: ({ reason }) => <Badge tone="plain">{reason}</Badge> },
                { title: 'Attempts', kind: 'number', cell: ({ attempts }) => attempts },
                { title: 'Failed', kind: 'number', cell: ({ failedAt }) => <Time at={failedAt} /> },
              ]}
            />
            <Pages after={after} next={next} />
          </>
        )}
      </Loaded>
    </Panel>
  );
}
