import type { Log } from '../core/logging/notifier.js';
import { messageOf } from '../util/error-text.js';
import { type ApiCall, byUser, short } from './api-call.js';
import { Capacity } from './capacity.js';
import type { Change } from './changes.js';
import type { Progress } from './protocol.js';
import type { Redactor } from './redaction/redactor.js';
import { Refused, shownRefusal } from './refusal.js';
import { sendJson, sendProgress } from './responses.js';
import type { Scope } from './scope.js';

const MAX_CHANGES = 8;
const MAX_LONG_CHANGES = 4;

interface Parts {
  readonly scope: Scope;
  readonly redactor: Redactor;
  log(level: keyof Log, line: string): void;
  refuseIfClosing(): void;
  /** Called when a change has ended, whether or not it succeeded. */
  onChanged(service: string): void;
}

/** Runs the changes that have been allowed, logs them, and sends their answers. */
export class ChangeRunner {
  private readonly changes = new Capacity(MAX_CHANGES, 'changes');
  private readonly longChanges = new Capacity(MAX_LONG_CHANGES, 'redrives or discards');

  constructor(private readonly parts: Parts) {}

  async run(call: ApiCall, change: Change<object>): Promise<void> {
    const work = async (): Promise<object> => change.run(await this.parts.scope.find(change.target.service), () => {});
    sendJson(call.response, 200, await this.logged(call, change, () => this.changes.run(work)));
  }

  /** It rejects only before the first line of progress. A later failure is sent as the last line. */
  async runLong(call: ApiCall, change: Change<Progress>): Promise<void> {
    const { parts } = this;
    let count = 0;
    const abandoned = new AbortController();
    let finish: ((last: Progress) => void) | undefined;
    call.response.once('close', () => abandoned.abort(new Refused('failed', 'The request was closed.')));
    const onProgress = (soFar: number): void => {
      count = soFar;
      abandoned.signal.throwIfAborted();
      parts.refuseIfClosing();
    };
    const work = async (): Promise<Progress> => {
      const service = await parts.scope.find(change.target.service);
      await change.check?.(service);
      onProgress(0);
      finish = sendProgress(call.response, () => count);
      // The start is logged too, so that the log has a change during which the process was killed.
      if (!change.target.dryRun) parts.log('log', `${describe(call, change)} started.`);
      return change.run(service, onProgress, abandoned.signal);
    };
    try {
      const soFar = (): string => ` after ${count} dead letter(s)`;
      const result = await this.logged(call, change, () => this.longChanges.run(work), soFar);
      finish!({ ...result, isDone: true });
    } catch (error) {
      if (!finish) throw error;
      finish({ count, error: await shownRefusal(parts.redactor, error) });
    }
  }

  private async logged<T extends object>(
    call: ApiCall,
    change: Change<T>,
    work: () => Promise<T>,
    soFar = (): string => '',
  ): Promise<T> {
    if (change.target.dryRun) return work();
    try {
      const result = await work();
      const details = Object.keys(result).length > 0 ? `: ${JSON.stringify(result)}` : '.';
      this.parts.log('log', `${describe(call, change)} is done${details}`);
      return result;
    } catch (error) {
      this.parts.log(
        'warn',
        `${describe(call, change)} ${call.response.destroyed ? 'stopped' : 'failed'}${soFar()}: ${messageOf(error)}`,
      );
      throw error;
    } finally {
      this.parts.onChanged(change.target.service);
    }
  }
}

function describe(call: ApiCall, { target }: Change<unknown>): string {
  return `${call.route} ${short(target)}${byUser(call)}`;
}
