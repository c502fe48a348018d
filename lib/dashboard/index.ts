export { JetStreamDashboardModule } from './nest/dashboard.module.js';
export type {
  JetStreamDashboardAsyncOptions,
  JetStreamDashboardMount,
  JetStreamDashboardOptions,
  JetStreamDashboardOptionsFactory,
} from './nest/options.js';
export type { DashboardData, DashboardRedact } from './redaction/data.js';
