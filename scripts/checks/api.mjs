import { main } from '../support/process.mjs';
import { setUp } from '../support/set-up.mjs';

const ENTRY_POINTS = ['api/contracts.json', 'api/dashboard.json', 'api/main.json', 'api/sql.json', 'api/testing.json'];

await main(async (args) => {
  const update = args.includes('--update');
  await setUp();
  // This import is late because a fresh clone has no API Extractor before `setUp`.
  const { extract } = await import('./api/extract.mjs');
  // The problems are a set, because the entry points share declarations.
  const problems = new Set(ENTRY_POINTS.flatMap((config) => extract(config, { update })));
  if (update) console.log('The reports in api/ are written.');
  if (problems.size > 0) throw new Error([...problems].join('\n'));
  console.log('The public API matches its reports, is documented, and has no `any`.');
});
