import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import type { Step } from '../../lib/core/delivery/pipeline';
import { inOrder, joinSteps, STAGES } from '../../lib/core/delivery/stages';

const step = (name: string) => ({ name }) as unknown as Step;

describe('the stages of a message', () => {
  it('order the steps, in whatever order the features supplied them', () => {
    const steps = joinSteps(
      { deduplication: step('inbox'), rateLimitCharge: step('charge') },
      { interceptors: [step('outer'), step('inner')], transactionSlot: step('slot'), deadLetter: step('letter') },
    );

    expect(inOrder(steps)).toEqual(['letter', 'slot', 'charge', 'outer', 'inner', 'inbox'].map(step));
    expect(inOrder(steps, 'transactionSlot', 'interceptors')).toEqual(['slot', 'charge'].map(step));
  });

  it('refuse two steps for one stage', () => {
    expect(() => joinSteps({ epoch: step('one') }, { epoch: step('two') })).toThrow(/stage epoch/);
  });

  it('are listed in the architecture page in the same order', () => {
    const page = readFileSync(join(__dirname, '../../docs/architecture.md'), 'utf8');
    const section = page.slice(page.indexOf('## The stages'), page.indexOf('## Add a feature'));

    expect(Array.from(section.matchAll(/^\| `(\w+)`/gm), ([, stage]) => stage)).toEqual(STAGES);
  });
});
