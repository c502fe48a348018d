import type { Step } from '../../core/delivery/pipeline.js';
import type { Feature } from '../../core/runtime/feature.js';
import type { Route } from '../../core/runtime/route.js';

/** Handlers with contracts. The route brings the step, because a class schema needs Nest, which the CLI does not load. */
export const contractsFeature: Feature = {
  pipeline: ({ options }: Route<{ contractCheck?: Step | undefined }>) =>
    options.contractCheck && { steps: { contract: options.contractCheck } },
};
