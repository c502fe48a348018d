import type { Clock } from '../../util/clock.js';

/** The limit for lines that differ only in their ids: a burst, and then one line for each interval. */
const ALIKE = { burst: 40, interval: 30_000 };
/** The limit for all lines of one topic. It also bounds lines whose ids are not recognised. */
const ALL = { burst: 120, interval: 15_000 };
/**
 * The last lines of a topic's burst are reserved for a new kind of line, and the very last for a new scope, so that a
 * flood hides neither.
 */
const RESERVED = { forNewKind: 40, forNewScope: 20 };
/** A kind or a scope counts as new again after this long without a line, logged or not. */
const QUIET = 300_000;
const ALIKE_WITH_STACK = { burst: 5, interval: 30_000 };
const ALL_WITH_STACK = { burst: 15, interval: 15_000 };
/** An identical line is logged at most once in this interval. */
const REPEAT_INTERVAL = 5000;
const FIRST_SUMMARY = 5000;
const LONGEST_SUMMARY = 60_000;
const MAX_KINDS = 256;

/** A token bucket. */
class Budget {
  private left: number;
  private updatedAt = -Infinity;

  constructor(private readonly rate: { burst: number; interval: number }) {
    this.left = rate.burst;
  }

  has(count: number, now: number): boolean {
    this.left = Math.min(this.rate.burst, this.left + (now - this.updatedAt) / this.rate.interval);
    this.updatedAt = now;
    return this.left >= count;
  }

  spend(): void {
    this.left--;
  }
}

class Kind {
  readonly lines = new Budget(ALIKE);
  readonly stacks = new Budget(ALIKE_WITH_STACK);
  last = { text: '', at: -Infinity };
}

/** The kinds or scopes that have been logged, and whose lines are still arriving. */
class Ongoing {
  private readonly seenAt = new Map<string, number>();

  /** Returns true if the key is ongoing, and if so restarts its quiet period. */
  prolong(key: string, now: number): boolean {
    const isOngoing = now - (this.seenAt.get(key) ?? -Infinity) < QUIET;
    if (isOngoing) this.seenAt.set(key, now);
    return isOngoing;
  }

  add(key: string, now: number): void {
    remember(this.seenAt, key, now);
  }
}

class Topic {
  readonly lines = new Budget(ALL);
  readonly stacks = new Budget(ALL_WITH_STACK);
  readonly kinds = new Map<string, Kind>();
  readonly ongoingKinds = new Ongoing();
  readonly ongoingScopes = new Ongoing();
  leftOut = 0;
  lastLeftOut = '';
  timer: NodeJS.Timeout | undefined;
}

/** Decides which lines of a flood are logged, and counts the rest. Topics are a fixed set, such as `retry`. */
export class LogLimiter<Name extends string> {
  private readonly topics = new Map<Name, Topic>();

  constructor(
    private readonly clock: Pick<Clock, 'now'>,
    private readonly summarise: (topic: Name, count: number, lastText: string) => void,
  ) {}

  /**
   * Decides how to log a line. Two lines are alike if they have the same `scope`, and their `gist` differs only in ids.
   */
  admit(name: Name, scope: string, gist: string, text: string): 'with stack' | 'without stack' | 'left out' {
    const now = this.clock.now();
    const topic = this.topics.get(name) ?? new Topic();
    this.topics.set(name, topic);
    const key = `${scope} ${withoutIds(gist)}`;
    const kind = topic.kinds.get(key) ?? new Kind();
    const isOldScope = topic.ongoingScopes.prolong(scope, now);
    const isOldKind = topic.ongoingKinds.prolong(key, now);
    const reserved = isOldKind ? RESERVED.forNewKind : isOldScope ? RESERVED.forNewScope : 0;
    const isRepeat = kind.last.text === text && now - kind.last.at < REPEAT_INTERVAL;
    if (isRepeat || !kind.lines.has(1, now) || !topic.lines.has(reserved + 1, now)) {
      topic.leftOut++;
      topic.lastLeftOut = text;
      if (!topic.timer) this.summariseAfter(FIRST_SUMMARY, name, topic);
      return 'left out';
    }
    remember(topic.kinds, key, kind);
    topic.ongoingKinds.add(key, now);
    topic.ongoingScopes.add(scope, now);
    kind.last = { text, at: now };
    kind.lines.spend();
    topic.lines.spend();
    if (!kind.stacks.has(1, now) || !topic.stacks.has(1, now)) return 'without stack';
    kind.stacks.spend();
    topic.stacks.spend();
    return 'with stack';
  }

  /** Reports the counts that have not been reported yet. */
  flush(): void {
    for (const [name, topic] of this.topics) this.close(name, topic);
  }

  // The timer bypasses `Clock`, because a summary must not keep the process alive or count as work in the test harness.
  private summariseAfter(wait: number, name: Name, topic: Topic): void {
    topic.timer = setTimeout(() => {
      if (this.close(name, topic)) this.summariseAfter(Math.min(wait * 2, LONGEST_SUMMARY), name, topic);
    }, wait).unref();
  }

  /** Returns true if any line was left out. */
  private close(name: Name, topic: Topic): boolean {
    const { leftOut, lastLeftOut } = topic;
    clearTimeout(topic.timer);
    topic.timer = undefined;
    topic.leftOut = 0;
    if (leftOut > 0) this.summarise(name, leftOut, lastLeftOut);
    return leftOut > 0;
  }
}

function remember<T>(map: Map<string, T>, key: string, value: T): void {
  if (!map.has(key) && map.size >= MAX_KINDS) map.delete(map.keys().next().value!);
  map.set(key, value);
}

/** Replaces quoted text, and each word that has a digit or an `@` in it. */
function withoutIds(text: string): string {
  return text
    .slice(0, 300)
    .replace(/"[^"]*"|'[^']*'/g, '#')
    .replace(/\S+/g, (word) => (/[\d@]/.test(word) ? '#' : word))
    .slice(0, 120);
}
