import { existsSync, readdirSync, readFileSync } from 'node:fs';
import { dirname, join } from 'node:path';

const ROOT = join(__dirname, '../..');
const filesIn = (folder: string, ending: string) =>
  readdirSync(join(ROOT, folder), { recursive: true, encoding: 'utf8' })
    .filter((file) => file.endsWith(ending))
    .map((file) => join(folder, file));
const read = (file: string) => readFileSync(join(ROOT, file), 'utf8');
const proseOf = (page: string) => read(page).replace(/```.*?```/gs, '');
const found = (text: string, pattern: RegExp) => Array.from(text.matchAll(pattern), (match) => match[1]!);
const PAGES = filesIn('docs', '.md');

function exists(file: string, anchor?: string) {
  if (!existsSync(join(ROOT, file))) return false;
  const anchorOf = (heading: string) =>
    heading
      .toLowerCase()
      .replace(/[^\w -]/g, '')
      .replaceAll(' ', '-');
  return !anchor || found(proseOf(file), /^#+ (.*)/gm).some((heading) => anchorOf(heading) === anchor);
}

describe('the manual', () => {
  it('links only to pages and sections that exist', () => {
    const broken = ['README.md', ...PAGES].flatMap((page) =>
      found(proseOf(page), /\]\((?!https?:)([^)]+)\)/g).flatMap((link) => {
        const [file, anchor] = link.split('#');
        return exists(file ? join(dirname(page), file) : page, anchor) ? [] : `${page}: ${link}`;
      }),
    );
    expect(broken).toEqual([]);
  });

  it('has every page that the source names', () => {
    const named = filesIn('lib', '.ts').flatMap((file) => found(read(file), /(docs\/[\w/-]+\.md)/g));
    expect(named).toContain('docs/formats.md');
    expect(named.filter((page) => !exists(page))).toEqual([]);
  });

  it('lists every page in the README', () => {
    expect(PAGES.filter((page) => !read('README.md').includes(`](${page})`))).toEqual([]);
  });
});
