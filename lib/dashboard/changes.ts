import { changeLetters } from '../admin/change-all.js';
import { JetStreamAdminError } from '../core/errors.js';
import type { Changes, LongChange, Progress } from './protocol.js';
import { flag, invalid, LETTER_FILTER, letterId, name, parseQuery, sequence, service, time } from './query.js';
import { noSuchLetter } from './refusal.js';
import type { Service } from './scope.js';

/** A change that has been parsed, and has not started. */
export interface Change<Answer> {
  /** The parameters, for the log. */
  readonly target: { service: string; dryRun?: boolean };
  /** Refuses a long change while the response can still have a status. */
  check?(service: Service): Promise<void>;
  /** A throw from `onProgress` stops the work, and so does the signal. */
  run(service: Service, onProgress: (count: number) => void, signal?: AbortSignal): Promise<Answer>;
}

type Route<Answer> = (query: URLSearchParams) => Change<Answer>;

export const CHANGES: { [Name in keyof Changes]: Route<Changes[Name]['answer']> } = {
  pause: (query) => setPaused('pause', query),
  resume: (query) => setPaused('resume', query),

  retry(query) {
    const target = parseQuery(query, { service, consumer: name, sequence }, 'service', 'consumer', 'sequence');
    return { target, run: async ({ admin }) => ({ retried: await admin.retryNow(target.consumer, target.sequence) }) };
  },

  reset(query) {
    const fields = { service, consumer: name, sequence, time, reprocess: flag, force: flag, dryRun: flag };
    const target = parseQuery(query, fields, 'service', 'consumer');
    const { service: _, consumer, ...options } = target;
    return { target, run: ({ admin }) => admin.reset(consumer, options) };
  },
};

export const LONG_CHANGES: Record<LongChange, Route<Progress>> = {
  redrive: (query) => changeOfLetters('redrive', query),
  discard: (query) => changeOfLetters('discard', query),
};

function setPaused(verb: 'pause' | 'resume', query: URLSearchParams): Change<object> {
  const target = parseQuery(query, { service, consumer: name, stream: name, origin: name, domain: name }, 'service');
  const { consumer, stream, origin, domain } = target;
  if (!consumer === !stream) invalid('Give either `consumer` or `stream`.');
  if (consumer && (origin ?? domain)) invalid('`origin` and `domain` need `stream`.');
  return { target, run: ({ admin }) => admin[verb](consumer ?? { stream: stream!, origin, domain }).then(() => ({})) };
}

function changeOfLetters(verb: LongChange, query: URLSearchParams): Change<Progress> {
  const target = parseQuery(query, { service, id: letterId, dryRun: flag, ...LETTER_FILTER }, 'service');
  const { service: _, id, dryRun, consumer, ...filter } = target;
  const [narrowedBy] = Object.keys(filter);
  if (id && narrowedBy) invalid(`Give either \`id\` or \`${narrowedBy}\`.`);
  return {
    target,
    async check(service) {
      if (consumer) await service.assembly.directory.recordOf(consumer);
      if (id && !(await exists(service, id))) throw noSuchLetter(id);
    },
    async run({ admin, assembly }, onProgress, signal) {
      // `until` is exclusive, so one is added to include a dead letter of this millisecond.
      const latest = Math.min(assembly.context.clock.now() + 1, filter.until?.getTime() ?? Infinity);
      const until = dryRun && !id ? new Date(latest) : undefined;
      const selection = { ...filter, consumer, dryRun, ...(id && { ids: [id] }), ...(until && { until }) };
      const { count, missing } = await changeLetters(admin, assembly, verb, selection, onProgress, signal);
      if (id && missing.length > 0) throw noSuchLetter(id);
      return { count, ...(until && { until: until.toISOString() }) };
    },
  };
}

async function exists({ admin }: Service, id: string): Promise<boolean> {
  try {
    return (await admin.getDeadLetter(id)) !== undefined;
  } catch (error) {
    if (error instanceof JetStreamAdminError && error.code === 'corrupt') return true;
    throw error;
  }
}
