/** The tiers of lib/, from the bottom up. A tier imports only itself and the tiers before it. */
const TIERS = [
  ['util', '^lib/util/'],
  ['broker', '^lib/broker/'],
  ['core', '^lib/core/'],
  ['features', '^lib/features/'],
  ['assembly', '^lib/(options/|create-engine\\.ts$)'],
  ['ways-in', '^lib/(admin|asyncapi|cli|dashboard|nest)/'],
  ['entry-points', '^lib/(index\\.ts$|jetstream\\.module\\.ts$|contracts/|sql/|testing/)'],
];
const pathsOf = (tiers) => tiers.map(([, path]) => path);

/** The features that each feature builds on. The others import no feature. */
const BUILDS_ON = {
  contracts: ['publishing'],
  groups: ['ordering', 'rate-limit'],
  ordering: ['dead-letters', 'idempotency', 'sourcing'],
  publishing: ['contracts', 'scheduling'],
  requests: ['contracts', 'publishing'],
  sql: ['batches', 'contracts', 'idempotency', 'ordering', 'publishing', 'scheduling'],
  telemetry: ['publishing', 'requests', 'sql'],
};

/** A user's key function takes this class, so a feature's public options name it. */
const HANDLER_CONTEXT = '^lib/nest/context\\.ts$';

const forbid = (name, from, to) => ({ name, severity: 'error', from, to });

/** @type {import('dependency-cruiser').IConfiguration} */
module.exports = {
  forbidden: [
    forbid('no-cycle', {}, { circular: true }),
    forbid('every-file-has-a-tier', { path: '^lib/', pathNot: pathsOf(TIERS) }, {}),
    ...TIERS.slice(0, -1).map(([name, path], level) =>
      forbid(
        `${name}-imports-down`,
        { path },
        { path: pathsOf(TIERS.slice(level + 1)), ...(name === 'features' && { pathNot: HANDLER_CONTEXT }) },
      ),
    ),
    forbid(
      'features-take-the-context-as-a-type',
      { path: '^lib/features/' },
      { path: HANDLER_CONTEXT, dependencyTypesNot: ['type-only'] },
    ),
    forbid(
      'features-stand-alone',
      { path: '^lib/features/([^/]+)/', pathNot: Object.keys(BUILDS_ON).map((name) => `^lib/features/${name}/`) },
      { path: '^lib/features/', pathNot: '^lib/features/$1/' },
    ),
    ...Object.entries(BUILDS_ON).map(([name, others]) =>
      forbid(
        `${name}-builds-on-${others.join('-')}`,
        { path: `^lib/features/${name}/` },
        { path: '^lib/features/', pathNot: `^lib/features/(${[name, ...others].join('|')})/` },
      ),
    ),
    forbid(
      'nest-stays-at-the-edge',
      {
        path: '^lib/',
        pathNot:
          '^lib/(nest/|dashboard/nest/|sql/|testing/|jetstream\\.module\\.ts$|features/requests/|features/contracts/validation\\.ts$)',
      },
      { path: 'node_modules/@nestjs/' },
    ),
    forbid(
      'nats-goes-through-the-broker',
      { path: '^lib/', pathNot: '^lib/(broker|cli)/' },
      { path: 'node_modules/@nats-io/', dependencyTypesNot: ['type-only'] },
    ),
  ],
  options: {
    doNotFollow: { path: 'node_modules' },
    // Imports of types count too.
    tsPreCompilationDeps: true,
    tsConfig: { fileName: 'tsconfig.build.json' },
    enhancedResolveOptions: { exportsFields: ['exports'], conditionNames: ['require', 'node', 'default'] },
  },
};
