import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { onCleanup } from './cleanup';
import { until } from './wait';

const ROOT = join(__dirname, '../..');
const BIN = join(ROOT, JSON.parse(readFileSync(join(ROOT, 'package.json'), 'utf8')).bin['nest-jetstream']);

type Env = Record<string, string | undefined>;

/** The built CLI for the service `shop`, as a process that sees none of the developer's own NATS variables. */
export function cliFor({ url }: { url: string }, defaults: Env = {}) {
  const launch = (command: string, args: string[], env: Env = {}) => {
    const base = { PATH: process.env.PATH, NATS_URL: url, NEST_JETSTREAM_SERVICE: 'shop' };
    const child = spawn(command, args, { env: { ...base, ...defaults, ...env } });
    const [out, err]: [Buffer[], Buffer[]] = [[], []];
    child.stdout.on('data', (chunk) => out.push(chunk));
    child.stderr.on('data', (chunk) => err.push(chunk));
    const [stdout, stderr] = [() => Buffer.concat(out).toString(), () => Buffer.concat(err).toString()];
    const ended = once(child, 'close').then(([code]) => ({ code, stdout: stdout(), stderr: stderr() }));
    onCleanup(() => {
      child.kill('SIGKILL');
      return ended;
    });
    return { child, stdout, stderr, ended, bytes: () => Buffer.concat(out) };
  };
  const words = (line: string | string[]) => (typeof line === 'string' ? line.split(' ') : line);
  const start = (line: string | string[], env?: Env) => launch(process.execPath, [BIN, ...words(line)], env);
  const run = (line: string | string[], env?: Env) => start(line, env).ended;

  return {
    start,
    run,
    async json(line: string | string[], env?: Env) {
      const result = await run([...words(line), '--json'], env);
      expect(result).toMatchObject({ code: 0 });
      return JSON.parse(result.stdout);
    },
    /** On a real pseudo-terminal, whose whole screen is `stdout`. */
    onTerminal(line: string) {
      const running = launch('script', ['-qec', `exec "${process.execPath}" "${BIN}" ${line}`, '/dev/null']);
      const asked = () => until(() => running.stdout().includes('[y/N]'));
      const answer = async (keys: string) => {
        await asked();
        running.child.stdin.write(keys);
        return running.ended;
      };
      return { ...running, asked, answer };
    },
  };
}

/** Only the `script` of util-linux takes those arguments. */
export const itOnTerminal = process.platform === 'linux' ? it : it.skip;
