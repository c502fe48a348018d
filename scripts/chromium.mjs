// Prints the path of the browser for the dashboard's tests, or fails.
import { findChromium, HOW_TO_GET_CHROMIUM } from '../fixtures/chromium.cjs';
import { main } from './support/process.mjs';

await main(() => {
  const path = findChromium();
  if (!path) throw new Error(`Chromium was not found. ${HOW_TO_GET_CHROMIUM}`);
  console.log(path);
});
