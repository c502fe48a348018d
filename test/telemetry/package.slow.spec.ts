import { execFile } from 'node:child_process';
import { cpSync, mkdirSync, mkdtempSync, rmSync, symlinkSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { onCleanup } from '../support/cleanup';
import { startNats } from '../support/nats-server';

const ROOT = join(__dirname, '../..');

/** An application outside the repository, so that it can resolve only what it is given. */
async function runApp(format: string, api: 'installed' | 'absent' | 'broken', telemetry = true) {
  const { url } = await startNats();
  const folder = mkdtempSync(join(tmpdir(), 'traced-app-'));
  onCleanup(() => rmSync(folder, { recursive: true }));
  const modules = join(folder, 'node_modules');
  for (const part of ['package.json', `dist/${format}`]) {
    cpSync(join(ROOT, part), join(modules, 'nest-jetstream', part), { recursive: true });
  }
  for (const name of [
    '@nestjs',
    '@nats-io',
    'croner',
    'rxjs',
    'reflect-metadata',
    ...(api === 'installed' ? ['@opentelemetry'] : []),
  ]) {
    symlinkSync(join(ROOT, 'node_modules', name), join(modules, name));
  }
  if (api === 'broken') {
    mkdirSync(join(modules, '@opentelemetry/api'), { recursive: true });
    writeFileSync(join(modules, '@opentelemetry/api/index.js'), "require('./lost-file');");
  }
  cpSync(join(ROOT, 'build/workers/traced-app.js'), join(folder, 'main.js'));
  const config = JSON.stringify({ url, format, telemetry, withSdk: api === 'installed' });
  const { stdout } = await promisify(execFile)(process.execPath, ['main.js', config], {
    cwd: folder,
    env: {},
    timeout: 30_000,
  });
  return JSON.parse(stdout);
}

describe.each(['cjs', 'esm'])('the package built as %s', (format) => {
  it('traces where the API is installed', async () => {
    expect(await runApp(format, 'installed')).toEqual({
      format,
      headers: ['Nats-Msg-Id', 'traceparent'],
      spans: ['process jobs.{id}', 'publish jobs.>'],
    });
  });

  it('runs where it is not', async () => {
    expect(await runApp(format, 'absent')).toEqual({ format, headers: ['Nats-Msg-Id'] });
  });

  it('does not take a broken install for none', async () => {
    expect((await runApp(format, 'broken')).error).toMatch(/could not be loaded.*lost-file/);
  });
});

it('does not load the API with `telemetry: false`', async () => {
  expect(await runApp('cjs', 'broken', false)).toEqual({ format: 'cjs', headers: ['Nats-Msg-Id'] });
});
