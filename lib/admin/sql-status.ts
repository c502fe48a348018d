import type { Assembly } from '../create-engine.js';
import { BacklogCounter } from '../features/sql/backlog-count.js';
import type { DatabaseStatus } from '../features/sql/database-status.js';
import { fromStored } from '../features/sql/report-record.js';
import { LONGEST_TRUSTED_INTERVAL, REPORT_AGES, SqlReportStore } from '../features/sql/report-store.js';

const COUNT_TIMEOUT = 2000;

/** @internal The part of `ServiceStatus` that is about the service's database. */
export interface SqlStatus extends Partial<DatabaseStatus> {
  sqlReportedAt?: Date;
  sqlIsStale?: boolean;
  sqlError?: string;
}

/** @internal Reads the SQL backlogs, from the database or from the workers' report. */
export class SqlStatusReader {
  private readonly reports: SqlReportStore;
  private counter: BacklogCounter | undefined;

  constructor(
    private readonly assembly: Assembly,
    private readonly serverTime: () => Promise<number | undefined>,
  ) {
    this.reports = new SqlReportStore(assembly.context);
  }

  async read(prefersReport: boolean): Promise<SqlStatus> {
    const { database, context } = this.assembly;
    if (database && !prefersReport) return database.status();
    const reported = await this.readReport();
    if (!database || reported.sqlIsStale === false) return reported;

    this.counter ??= new BacklogCounter(context.clock, () => database.status());
    const count = await this.counter.count(COUNT_TIMEOUT);
    return 'error' in count ? { ...reported, sqlIsStale: true, sqlError: count.error } : count.status;
  }

  private async readReport(): Promise<SqlStatus> {
    const report = (await this.reports.read())?.value;
    if (!report) return {};
    const { counted, error, interval } = report;
    const failure = error !== undefined && { sqlError: error };
    if (!counted) return { sqlIsStale: true, ...failure };
    const age = ((await this.serverTime()) ?? Date.now()) - counted.at;
    return {
      ...fromStored(counted),
      sqlReportedAt: new Date(counted.at),
      sqlIsStale:
        error !== undefined || Math.abs(age) > REPORT_AGES.stale * Math.min(interval, LONGEST_TRUSTED_INTERVAL),
      ...failure,
    };
  }
}
