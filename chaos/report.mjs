const MAX_VIOLATIONS_SHOWN = 5;
const IN_BYTES = ['total', 'heap', 'code', 'record'];

const number = (value) => value.toLocaleString('en-US', { maximumFractionDigits: 1 });

/** `figures` is groups of named counts. */
export function printFigures(figures) {
  for (const [group, counts] of Object.entries(figures)) {
    const shown = Object.entries(counts).map(([name, count]) => `${name} ${number(count)}`);
    console.log(`  ${group}: ${shown.join(', ') || 'none'}`);
  }
}

export function sumOf(allFigures) {
  const sum = {};
  for (const [group, counts] of allFigures.flatMap(Object.entries)) {
    sum[group] ??= {};
    for (const [name, count] of Object.entries(counts)) sum[group][name] = (sum[group][name] ?? 0) + count;
  }
  return sum;
}

export function printLevels(levels) {
  for (const { client, measure, quarters } of levels) {
    const shown = quarters.map((level) => (IN_BYTES.includes(measure) ? `${(level / 2 ** 20).toFixed(2)} MB` : level));
    console.log(`  ${measure} of ${client}, by quarter: ${shown.join(', ')}`);
  }
}

export function printViolations(violations) {
  for (const [name, found] of Object.entries(violations)) {
    console.log(`  ✗ ${name}: ${number(found.length)}`);
    for (const violation of found.slice(0, MAX_VIOLATIONS_SHOWN)) console.log(`      ${violation}`);
  }
}
