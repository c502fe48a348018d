import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { readdirSync } from 'node:fs';
import { connect } from 'node:net';
import { join } from 'node:path';
import { createInterface } from 'node:readline';
import { removeFolder, temporaryFolder } from '../../fixtures/cleanup.cjs';
import { onCleanup } from '../support/cleanup';
import { until } from '../support/wait';

/** The server is started by a child process that never removes it, like a Jest worker that is interrupted. */
const WORKER = `
  const { NatsServer } = require('./nats-server.cjs');
  require('./ports.cjs').freePort()
    .then((port) => new NatsServer(port).start())
    .then(({ port }) => console.log(port));`;

const SCRIPT = `
  require('./cleanup.cjs').cleanUpOnExit();
  require('node:child_process').spawn(process.execPath, ['-e', ${JSON.stringify(WORKER)}], { stdio: 'inherit' });
  process.stdin.on('end', () => { throw new Error('on purpose'); }).resume();`;

async function startScript() {
  const folder = temporaryFolder('test');
  const script = spawn(process.execPath, ['-e', SCRIPT], {
    cwd: join(__dirname, '../../fixtures'),
    env: { ...process.env, NEST_JETSTREAM_RUN_FOLDER: folder },
    stdio: ['pipe', 'pipe', 'ignore'],
  });
  const exited = once(script, 'exit');
  onCleanup(async () => {
    script.kill();
    await exited;
    removeFolder(folder);
  });
  const [port] = await once(createInterface(script.stdout), 'line');
  return { script, exited, folder, port: Number(port) };
}

async function isListening(port: number) {
  const socket = connect(port, '127.0.0.1');
  const [connected] = await Promise.allSettled([once(socket, 'connect')]);
  socket.destroy();
  return connected.status === 'fulfilled';
}

describe('a script that uses the fixtures', () => {
  it.each([
    ['SIGINT', 130],
    ['an uncaught error', 1],
  ])("leaves neither its child's server nor a folder behind after %s", async (cause, exitCode) => {
    const { script, exited, folder, port } = await startScript();
    expect(await isListening(port)).toBe(true);

    if (cause === 'SIGINT') script.kill('SIGINT');
    else script.stdin.end();

    expect(await exited).toEqual([exitCode, null]);
    expect(readdirSync(folder)).toEqual([]);
    await until(async () => !(await isListening(port)));
  });
});
