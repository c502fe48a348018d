import { once } from 'node:events';
import { createServer, type IncomingMessage } from 'node:http';
import type { AddressInfo } from 'node:net';
import { json } from 'node:stream/consumers';

export interface Call {
  orderId: string;
  /** In a mail: what happened to the parcel. */
  step?: string;
  worker: string;
  startedAt: number;
  endedAt?: number;
  status?: number;
}

/** Gives the HTTP status for an order's nth call, counted from 1. */
type Behaviour = (nth: number, orderId: string) => number | Promise<number>;

/** Plays the payment or the mail provider. It acts as often as it is asked to, so a repeated job would show. */
export class Provider {
  private readonly calls = new Map<string, Call[]>();
  private readonly behaviours = new Map<string, Behaviour>();
  private otherwise: Behaviour = () => 204;
  private readonly server = createServer((request, response) => {
    this.answer(request).then(
      (status) => response.writeHead(status).end(),
      () => response.writeHead(400).end(),
    );
  });

  async listen(): Promise<void> {
    await once(this.server.listen(0, '127.0.0.1'), 'listening');
  }

  /** Each worker has a URL of its own, which tells who called. */
  urlFor(worker: string): string {
    return `http://127.0.0.1:${(this.server.address() as AddressInfo).port}/${worker}`;
  }

  script(orderId: string, behaviour: Behaviour): void {
    this.behaviours.set(orderId, behaviour);
  }

  /** Sets the behaviour for every order that has no script of its own. */
  scriptOthers(behaviour: Behaviour): void {
    this.otherwise = behaviour;
  }

  callsFor(orderId: string): Call[] {
    return this.calls.get(orderId) ?? [];
  }

  close(): void {
    this.server.close().closeAllConnections();
  }

  private async answer(request: IncomingMessage): Promise<number> {
    const { orderId, step } = (await json(request)) as Pick<Call, 'orderId' | 'step'>;
    const worker = request.url?.split('/')[1] ?? '';
    const call: Call = { orderId, step, worker, startedAt: performance.now() };
    const calls = [...this.callsFor(orderId), call];
    this.calls.set(orderId, calls);
    call.status = await (this.behaviours.get(orderId) ?? this.otherwise)(calls.length, orderId);
    call.endedAt = performance.now();
    return call.status;
  }
}
