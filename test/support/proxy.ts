import { type CreateFilters, type Filter, TcpProxy } from '../../fixtures/tcp-proxy.cjs';
import { onCleanup } from './cleanup';

export interface Command {
  verb: string;
  subject: string;
  reply?: string;
  body: string;
  at: number;
}

/** Starts a proxy for any protocol, closed after the test. */
export function startTcpProxy(target: { port: number; host?: string }, createFilters?: CreateFilters) {
  const proxy = new TcpProxy(target, createFilters);
  onCleanup(() => proxy.close());
  return proxy.start();
}

/** Starts a proxy between an application and a NATS server, which records the application's commands and can drop them. */
export async function startProxy(target: { port: number }) {
  const tcp: TcpProxy = await startTcpProxy(target, () => ({
    up: filterCommands((command) => {
      proxy.sent.push(command);
      return !proxy.drops(command);
    }),
    down(chunk, pass) {
      if (!proxy.deaf) pass(chunk);
    },
  }));
  const proxy = {
    url: `nats://127.0.0.1:${tcp.port}`,
    get connections() {
      return tcp.accepted;
    },
    /** Everything that the application sent, dropped or not. */
    sent: [] as Command[],
    drops: (_command: Command): boolean => false,
    /** While set, nothing that the server sends arrives. */
    deaf: false,
    pulls: () => proxy.sent.filter(({ subject }) => subject.startsWith('$JS.API.CONSUMER.MSG.NEXT.')),
    acks: (prefix: string) =>
      proxy.sent.filter(
        ({ subject, body }) => subject.startsWith('$JS.ACK.') && !subject.endsWith('.0.0.0') && body.startsWith(prefix),
      ),
    cut: () => tcp.cut(),
  };
  return proxy;
}

/** Returns a filter that splits a client's bytes into commands, and forwards the commands that pass. */
function filterCommands(passes: (command: Command) => boolean): Filter {
  let pending = '';
  return (chunk, pass) => {
    pending += chunk.toString('latin1');
    for (let next = nextCommand(pending); next; next = nextCommand(pending)) {
      if (passes(next.command)) pass(Buffer.from(pending.slice(0, next.length), 'latin1'));
      pending = pending.slice(next.length);
    }
  };
}

function nextCommand(text: string) {
  const lineEnd = text.indexOf('\r\n');
  if (lineEnd < 0) return undefined;
  const [verb = '', subject = '', ...rest] = text.slice(0, lineEnd).split(' ');
  const sizes = { PUB: 1, HPUB: 2 }[verb];
  const bodyLength = sizes ? Number(rest.at(-1)) : 0;
  const length = lineEnd + 2 + (sizes ? bodyLength + 2 : 0);
  if (text.length < length) return undefined;
  const reply = sizes && rest.length > sizes ? rest[0] : undefined;
  const body = text.slice(lineEnd + 2, lineEnd + 2 + bodyLength);
  return { length, command: { verb, subject, reply, body, at: performance.now() } };
}
