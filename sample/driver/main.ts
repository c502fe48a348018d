import { runWithShop } from './run.js';
import { scenarios } from './scenarios.js';
import { databaseName } from './shop.js';
import { Stage } from './stage.js';

runWithShop(async (shop) => {
  const stage = new Stage(shop);
  await stage.open();
  const names = shop.services.map(({ name }) => name).join(', ');
  console.log(`The shop runs on nats-server ${shop.nats.info?.version} and ${databaseName}. Its processes: ${names}.`);

  const broken = [];
  for (const [title, scenario] of Object.entries(scenarios)) {
    console.log(`\n${title}`);
    for (const [seen, held] of await scenario(stage, stage.newOrderId())) {
      console.log(`  ${held ? 'ok    ' : 'BROKEN'} ${seen}`);
      if (!held) broken.push(`  ${title}: ${seen}`);
    }
  }
  if (broken.length > 0) throw new Error(`Broken guarantees:\n${broken.join('\n')}`);
  console.log('\nEvery guarantee held.');
  await stage.close();
  await shop.close();
});
