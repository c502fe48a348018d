import { execFileSync } from 'node:child_process';
import { createHash } from 'node:crypto';
import { existsSync, readFileSync, realpathSync, writeFileSync } from 'node:fs';
import { basename, join } from 'node:path';
import { Sandbox } from './sandbox.js';

// The fake servers are shell scripts.
const describeOnPosix = process.platform === 'win32' ? describe.skip : describe;
const describeWithApt = existsSync('/usr/bin/apt-get') ? describe : describe.skip;

describeOnPosix('finding a nats-server', () => {
  let sandbox: Sandbox;

  beforeEach(async () => {
    sandbox = await Sandbox.create();
  });
  afterEach(() => sandbox.close());

  function publishRelease({ tag = 'v2.14.5', holds = tag.slice(1) }: { tag?: string; holds?: string } = {}) {
    const name = `nats-server-${tag}-linux-amd64`;
    sandbox.fakeServer(name, holds);
    const archive = execFileSync('tar', ['-czf', '-', name], { cwd: sandbox.root });
    const checksum = createHash('sha256').update(archive).digest('hex');
    const url = `/download/${tag}/${name}.tar.gz`;
    sandbox.downloads.set(url, archive);
    sandbox.downloads.set(
      `/download/${tag}/SHA256SUMS`,
      `${'0'.repeat(64)}  ${name}.tar.gz.sbom.json\n${checksum}  ${name}.tar.gz\n`,
    );
    return { url, archive };
  }

  const versionOf = (binary: string) => execFileSync(binary, { encoding: 'utf8' }).trim();

  describe('NATS_SERVER_BIN', () => {
    it('wins over PATH, may be as old as 2.10, and is made absolute', async () => {
      sandbox.fakeServer('first', '2.15.0');
      const chosen = sandbox.fakeServer('chosen', '2.10.27');

      const found = await sandbox.find({ env: { NATS_SERVER_BIN: 'chosen/nats-server' } });

      expect(found).toBe(realpathSync(chosen));
    });

    it.each([
      ['is missing', () => join(sandbox.root, 'nowhere'), /ENOENT/],
      ['is too old', () => sandbox.fakeServer('chosen', '2.9.10'), /is version 2\.9\.10/],
      ['is another program', () => sandbox.write('other', '#!/bin/sh\necho 3.0.0'), /not a nats-server/],
    ])('is refused, not passed over, when it %s', async (_, chosen, reason) => {
      sandbox.fakeServer('first', '2.15.0');

      const found = sandbox.find({ env: { NATS_SERVER_BIN: chosen() } });

      await expect(found).rejects.toThrow('NATS_SERVER_BIN cannot be used');
      await expect(found).rejects.toThrow(reason);
    });
  });

  describe('PATH', () => {
    it.each(['2.14.0', '2.15.0-dev', '3.0.0'])('returns %s, passing over older servers', async (version) => {
      sandbox.fakeServer('first', '2.9.10');
      const recent = sandbox.fakeServer('second', version);

      expect(await sandbox.find()).toBe(recent);
      expect(sandbox.requests).toEqual([]);
    });
  });

  describe('the official release', () => {
    it('is downloaded when PATH has nothing recent, and only once', async () => {
      sandbox.fakeServer('first', '2.12.4');
      publishRelease();

      const found = await sandbox.find();
      sandbox.downloads.clear();

      expect(versionOf(found)).toBe('nats-server: v2.14.5');
      expect(sandbox.cached()).toEqual([basename(found)]);
      expect(await sandbox.find()).toBe(found);
    });

    it('returns 2.10 when asked, whatever newer servers are at hand', async () => {
      publishRelease();
      publishRelease({ tag: 'v2.10.29' });
      const current = await sandbox.find();

      const oldest = await sandbox.find({ line: 'OLDEST', env: { NATS_SERVER_BIN: current } });

      expect(versionOf(oldest)).toBe('nats-server: v2.10.29');
      expect(versionOf(current)).toBe('nats-server: v2.14.5');
    });

    it('replaces a damaged file in the cache', async () => {
      publishRelease();
      writeFileSync(await sandbox.find(), '');

      expect(versionOf(await sandbox.find())).toBe('nats-server: v2.14.5');
    });

    it('can be fetched by several processes at once', async () => {
      publishRelease();

      const found = await Promise.all([sandbox.find(), sandbox.find(), sandbox.find()]);

      expect(found.map(versionOf)).toEqual(Array(3).fill('nats-server: v2.14.5'));
      expect(sandbox.cached()).toHaveLength(1);
    });

    it('is refused when its checksum is not the published one', async () => {
      const { url, archive } = publishRelease();
      sandbox.downloads.set(url, Buffer.concat([archive, Buffer.alloc(512)]));

      await expect(sandbox.find()).rejects.toThrow(/has the checksum \w{64}, but \w{64} was published/);
      expect(sandbox.cached()).toEqual([]);
    });

    it('is refused when it holds too old a server', async () => {
      publishRelease({ holds: '2.12.0' });

      await expect(sandbox.find()).rejects.toThrow('the download is version 2.12.0');
      expect(sandbox.cached()).toEqual([]);
    });

    it.each([
      ['darwin', 'arm64', 'darwin-arm64.tar.gz'],
      ['linux', 'arm', 'linux-arm7.tar.gz'],
      ['win32', 'x64', 'windows-amd64.zip'],
    ])('on %s %s needs a checksum for %s', async (platform, arch, asset) => {
      publishRelease();

      await expect(sandbox.find({ platform, arch })).rejects.toThrow(`has no nats-server-v2.14.5-${asset}`);
    });

    it('says what went wrong and what to install when it cannot be had', async () => {
      await expect(sandbox.find()).rejects.toThrow(
        /nats-server 2\.14 or newer: .*SHA256SUMS: HTTP 404.*NATS_SERVER_BIN.*releases\/tag\/v2\.14\.5/s,
      );
    });
  });

  // Only Debian can sign an archive, so a mock stops short of the package; CI downloads the real one.
  describeWithApt("Debian's package", () => {
    it("comes from the system's own mirror, unknown to apt so far, and has to be signed", async () => {
      sandbox.provide('apt-get');
      const hookLog = sandbox.write('apt/hook.log', '');
      const sources = sandbox.write(
        'apt/sources.list',
        `deb ${sandbox.url}/vendor stable main\ndeb ${sandbox.url}/debian stable main\n`,
      );
      const APT_CONFIG = sandbox.write(
        'apt/apt.conf',
        `Dir::Etc::main "/dev/null";
         Dir::Etc::parts "${sandbox.root}/apt/lists";
         Dir::Etc::sourcelist "${sources}";
         Dir::Etc::sourceparts "-";
         Dir::State::lists "${sandbox.root}/apt/lists";
         APT::Update::Pre-Invoke { "echo ran > ${hookLog}"; };`,
      );
      sandbox.write('apt/lists/.keep', '');
      sandbox.downloads.set('/debian/dists/sid/Release', 'Codename: sid\nComponents: main\n');

      await expect(sandbox.find({ source: 'debian', env: { APT_CONFIG } })).rejects.toThrow(/is not signed/);
      expect(sandbox.requests[0]).toBe('/debian/dists/sid/InRelease');
      expect(readFileSync(hookLog, 'utf8')).toBe('');
      expect(sandbox.cached()).toEqual([]);
    });
  });
});
