import type { VNode } from 'preact';
import { PauseButton } from '../actions/pause.js';
import { ResetButton } from '../actions/reset.js';
import { Figures } from '../components/figures.js';
import { FindingList } from '../components/finding-list.js';
import { Facts, Panel, Title } from '../components/layout.js';
import { Empty } from '../components/states.js';
import { Time } from '../components/values.js';
import type { ServiceView } from '../context.js';
import { findingsOfHandler, nameOf, subjectOf } from '../data/findings.js';
import type { Handler } from '../data/history.js';
import { counted } from '../format.js';
import { links } from '../links.js';
import { GroupBacklogs, HotKeys, ParkedKeys, Partitions } from './keys.js';
import { RetriesOfHandler } from './retries.js';

type Props = ServiceView & { consumer: string; redactedKeys: readonly string[] };

export function HandlerView({ service, status, now, history, consumer, redactedKeys }: Props): VNode {
  const handler = status.consumers.find((each) => each.consumer === consumer);
  if (!handler) {
    return (
      <>
        <Title text={consumer} />
        <Empty>The service {service} has no such handler. It may have been removed.</Empty>
      </>
    );
  }
  const { ordered, groups, paused, deadLetters } = handler;
  const name = nameOf(handler);
  const findings = findingsOfHandler(service, handler, now);
  const partitioned = ordered ?? groups;
  // A handler with a copy of its stream cannot be reset, and only such a handler has several partitions.
  const hasCopy = (partitioned?.partitions.length ?? 0) > 1;
  return (
    <>
      <Title text={name} detail={<code>{subjectOf(handler)}</code>}>
        <PauseButton target={{ service, consumer }} name={name} isPaused={paused} />
        {!hasCopy && <ResetButton service={service} consumer={consumer} name={name} />}
      </Title>
      <Figures
        handlers={[handler]}
        points={history.get(consumer)}
        deadLetters={deadLetters}
        deadLettersHref={links.letters(service, { consumer })}
      />
      {findings.length > 0 && <FindingList findings={findings} about={name} />}
      {ordered && <ParkedKeys service={service} consumer={consumer} ordered={ordered} redactedKeys={redactedKeys} />}
      <RetriesOfHandler service={service} consumer={consumer} />
      {groups && <GroupBacklogs groups={groups} />}
      <div class="columns">
        {partitioned && <Partitions partitions={partitioned.partitions} />}
        <div>
          {partitioned && <HotKeys keys={partitioned.hotKeys} />}
          <Settings
            handler={handler}
            staged={
              status.sqlIsStale
                ? undefined
                : status.inbox?.consumers.find((each) => each.consumer === consumer)?.backlog
            }
          />
        </div>
      </div>
    </>
  );
}

function Settings({ handler, staged }: { handler: Handler; staged: number | undefined }): VNode {
  const { consumer, stream, circuitBreaker: breaker, cron } = handler;
  const options = Object.entries(handler.handler?.options ?? {});
  return (
    <>
      <Panel title="Consumer">
        <Facts
          facts={[
            ['Name', <code>{consumer}</code>],
            ['Stream', <code>{stream}</code>],
            [
              'Circuit breaker',
              breaker &&
                (breaker.openedAt ? (
                  <>
                    Opened <Time at={breaker.openedAt} />
                  </>
                ) : (
                  'Closed'
                )),
            ],
            ['Last tick', cron && <Time at={cron.lastTickAt} />],
            ['Next tick', cron && <Time at={cron.nextTickAt} />],
            ['Staged in SQL', staged && `${counted(staged, 'message')}, which the lag includes`],
          ]}
        />
      </Panel>
      <Panel title="Options" hint="As they were when a worker last started.">
        {options.length > 0 ? (
          <Facts facts={options.map(([option, value]) => [option, <code>{value}</code>])} />
        ) : (
          <Empty>They appear when a worker of this release has started the handler.</Empty>
        )}
      </Panel>
    </>
  );
}
