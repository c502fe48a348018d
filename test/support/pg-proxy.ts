import type { TcpProxy } from '../../fixtures/tcp-proxy.cjs';
import { startTcpProxy } from './proxy';

export interface CommitCut {
  /** What is lost: the COMMIT, or the server's answer to it. */
  loses: 'request' | 'answer';
  /** All other connections go too, and new ones are refused until `isDown` is cleared. */
  goesDown?: boolean;
}

/** Starts a proxy between an application and PostgreSQL. It cuts the first transaction that adds an effect, at its COMMIT. */
export async function startPgProxy(databaseUrl: string, cut: CommitCut) {
  const { hostname, port } = new URL(databaseUrl);
  const tcp: TcpProxy = await startTcpProxy({ host: hostname, port: Number(port || 5432) }, (cutConnection) => {
    let sent = '';
    let lostAnswer: string | undefined;
    const cutNow = () => {
      proxy.isDown = cut.goesDown ?? false;
      if (proxy.isDown) tcp.cut();
      else cutConnection();
    };
    return {
      up(chunk, pass) {
        if (!proxy.hasCut) {
          sent += chunk.toString('latin1');
          proxy.hasCut = /insert into effects.*commit\0/s.test(sent);
          if (proxy.hasCut && cut.loses === 'request') return cutNow();
          if (proxy.hasCut) lostAnswer = '';
        }
        pass(chunk);
      },
      down(chunk, pass) {
        if (lostAnswer === undefined) return pass(chunk);
        lostAnswer += chunk.toString('latin1');
        if (lostAnswer.includes('COMMIT\0')) cutNow();
      },
    };
  });
  const proxy = {
    url: Object.assign(new URL(databaseUrl), { host: `127.0.0.1:${tcp.port}` }).href,
    hasCut: false,
    get isDown() {
      return tcp.refusesConnections;
    },
    set isDown(isDown: boolean) {
      tcp.refusesConnections = isDown;
    },
  };
  return proxy;
}
