import type { VNode } from 'preact';
import { useRef } from 'preact/hooks';
import { Title } from '../components/layout.js';
import { Prose } from '../components/prose.js';
import { Empty, Failure, Loading } from '../components/states.js';
import { Pages } from '../components/table.js';
import type { Answer } from '../data/api.js';
import { useRead } from '../data/use-read.js';
import type { Parameters } from '../links.js';
import { type Message, MessagePanel } from './traced-message.js';

const INTERVAL = 5000;
/** The server ends a page after two seconds. The view joins pages until it has this many messages, or this many pages. */
const ENOUGH_MESSAGES = 20;
const MAX_JOINED_PAGES = 30;

export function TraceView({ parameters: { subject, after } }: { parameters: Parameters }): VNode {
  return (
    <>
      <Title
        text={subject ? `Trace of ${subject}` : 'Trace'}
        detail="Where each message is, in every handler of every service."
      />
      {subject ? (
        <Results key={`${subject} ${after}`} subject={subject} start={after} after={after} earlier={[]} />
      ) : (
        <Empty>
          Type a subject into the search box, and press Enter. <code>*</code> stands for one part, and <code>&gt;</code>{' '}
          for the rest, so <code>orders.42.&gt;</code> finds every message of order 42.
        </Empty>
      )}
    </>
  );
}

interface ResultsProps {
  subject: string;
  /** The position of the view's first page, and of this one. */
  start: string | undefined;
  after: string | undefined;
  earlier: readonly Answer<'trace'>[];
}

/** Shows one page of the server's, and goes on to the next. */
function Results({ subject, start, after, earlier }: ResultsProps): VNode {
  const { data: page, error } = useRead('trace', { subject, after }, intervalOf);
  // Where a page ends depends on the server's speed. So its first end is kept, with the messages that a shorter
  // reading does not reach.
  const firstNext = useRef<string | null>(null);
  const known = useRef(new Map<string, Message>()).current;
  if (!page)
    return error ? (
      <Failure error={error} />
    ) : (
      <Loading>{earlier.length > 0 ? 'Searching further…' : 'Searching…'}</Loading>
    );
  const next = page.next && (firstNext.current ??= page.next);

  const shown = new Set(earlier.flatMap(({ messages }) => messages.map(keyOf)));
  if (!next) known.clear();
  for (const message of page.messages) known.set(keyOf(message), message);
  const messages = [...known.values()].filter((message) => !shown.has(keyOf(message)));
  const notes = page.notes.filter((note) => !earlier.some((each) => each.notes.includes(note)));
  const count = shown.size + messages.length;
  const goesOn = next && count < ENOUGH_MESSAGES && earlier.length + 1 < MAX_JOINED_PAGES;
  return (
    <>
      {error && <Failure error={error} isBesideData />}
      {notes.map((note) => (
        <p key={note} class="banner info">
          <Prose text={note} />
        </p>
      ))}
      {messages.map((message) => (
        <MessagePanel key={keyOf(message)} message={message} />
      ))}
      {goesOn && <Results subject={subject} start={start} after={next} earlier={[...earlier, { ...page, messages }]} />}
      {!goesOn && count === 0 && (
        <Empty>
          {next
            ? 'None so far. The next page searches further.'
            : 'No message was found. Check the subject, and its case. A message that has left its stream is found only if it failed.'}
        </Empty>
      )}
      {!goesOn && <Pages after={start} next={next} />}
    </>
  );
}

/** An empty page in a long search is costly to read, and has nothing that could change. */
function intervalOf({ messages, next }: Answer<'trace'>): number {
  if (!next) return INTERVAL;
  return messages.length > 0 ? 2 * INTERVAL : Infinity;
}

function keyOf({ stream, sequence, storedAt }: Message): string {
  return `${stream} ${sequence} ${storedAt}`;
}
