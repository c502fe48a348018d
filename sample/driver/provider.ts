import { once } from 'node:events';
import { createServer, type IncomingMessage } from 'node:http';
import type { AddressInfo } from 'node:net';
import { json } from 'node:stream/consumers';

export interface Call {
  startedAt: number;
  status?: number;
}

export interface Account {
  /** The calls to charge. */
  calls: Call[];
  charges: number;
  refunds: number;
  /** What the customer has paid, less the refunds. */
  cents: number;
}

/** Returns the HTTP status for an order's nth call to charge, counted from 1. */
type Behaviour = (nth: number, orderId: string) => number | Promise<number>;

/** Plays the payment provider. It moves money for each call that succeeds, unless it knows the idempotency key. */
export class Provider {
  /** The behaviour for every order that has no script of its own. */
  otherwise: Behaviour = () => 204;
  private readonly scripts = new Map<string, Behaviour>();
  private readonly accounts = new Map<string, Account>();
  private readonly usedKeys = new Set<string>();
  private readonly server = createServer((request, response) => {
    this.answer(request).then(
      (status) => response.writeHead(status).end(),
      (error: Error) => response.writeHead(400).end(error.message),
    );
  });

  get url(): string {
    return `http://127.0.0.1:${(this.server.address() as AddressInfo).port}`;
  }

  async listen(): Promise<void> {
    await once(this.server.listen(0, '127.0.0.1'), 'listening');
  }

  script(orderId: string, behaviour: Behaviour): void {
    this.scripts.set(orderId, behaviour);
  }

  /** Makes the order's charges hang. They all succeed when the returned function is called. */
  hold(orderId: string): () => void {
    let answer: (status: number) => void;
    const status = new Promise<number>((resolve) => (answer = resolve));
    this.script(orderId, () => status);
    return () => answer(204);
  }

  accountOf(orderId: string): Account {
    const account = this.accounts.get(orderId) ?? { calls: [], charges: 0, refunds: 0, cents: 0 };
    this.accounts.set(orderId, account);
    return account;
  }

  close(): void {
    this.server.close().closeAllConnections();
  }

  private async answer(request: IncomingMessage): Promise<number> {
    const { orderId, cents } = (await json(request)) as { orderId: string; cents: number };
    const account = this.accountOf(orderId);
    const isRefund = request.url === '/refunds';
    if (!isRefund) {
      const call: Call = { startedAt: performance.now() };
      call.status = await (this.scripts.get(orderId) ?? this.otherwise)(account.calls.push(call), orderId);
      if (call.status !== 204) return call.status;
    }

    const key = request.headers['idempotency-key'] as string | undefined;
    if (key && this.usedKeys.has(key)) return 204;
    if (key) this.usedKeys.add(key);
    account[isRefund ? 'refunds' : 'charges']++;
    account.cents += isRefund ? -cents : cents;
    return 204;
  }
}
