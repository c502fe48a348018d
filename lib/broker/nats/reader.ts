import { ApiCode, type MessageQuery, type StoredMessage } from '../broker.js';
import type { JetStreamApi } from './api.js';
import { type ApiMessage, fromApiMessage } from './message.js';
import { ReadBudget } from './read-budget.js';

/** Reads single messages from streams. */
export class MessageReader {
  private readonly budget = new ReadBudget();

  constructor(private readonly api: JetStreamApi) {}

  async read(stream: string, query: MessageQuery, largest?: number): Promise<StoredMessage | undefined> {
    const get = (): Promise<{ message?: ApiMessage }> =>
      this.api.request(`$JS.API.STREAM.MSG.GET.${stream}`, JSON.stringify(query), {
        expected: ApiCode.messageNotFound,
      });
    const { message } = await (largest === undefined ? get() : this.budget.run(stream, largest, get));
    return message && fromApiMessage(stream, message);
  }
}
