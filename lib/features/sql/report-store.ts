import { ApiCode, failedWith, unless } from '../../broker/broker.js';
import { expectSubjectSequence } from '../../broker/headers.js';
import { type Entry, KeyValue } from '../../broker/key-value.js';
import type { Context } from '../../core/context.js';
import { controlBucket } from '../../core/topology/names.js';
import { SQL_REPORT, type SqlReport } from './report-record.js';

const KEY = 'sql.report';

/** The ages of a report, in its own intervals, at which it is written again, taken over, and no longer trusted. */
export const REPORT_AGES = { renewed: 3, abandoned: 5, stale: 6 };

/** A longer interval, which comes from a long `pollInterval`, does not make old figures current for longer. */
export const LONGEST_TRUSTED_INTERVAL = 60_000;

/** The service's one SQL report, in the control bucket. */
export class SqlReportStore {
  private readonly bucket: KeyValue<SqlReport>;

  constructor(private readonly context: Context) {
    const { broker, notifier, settings } = context;
    this.bucket = new KeyValue<SqlReport>(broker, controlBucket(settings.service), SQL_REPORT, (error) =>
      notifier.report(error, { source: 'database' }),
    );
  }

  read(): Promise<Entry<SqlReport> | undefined> {
    return unless([ApiCode.streamNotFound], this.bucket.get(KEY));
  }

  /**
   * Returns the new revision, or `undefined` if another worker wrote first. It never takes room from the storage
   * reserve, which is for the records that messages wait for.
   */
  async replace(report: SqlReport, revision: number): Promise<number | undefined> {
    const { broker } = this.context;
    const write = [
      this.bucket.subject(KEY),
      Buffer.from(JSON.stringify(report)),
      expectSubjectSequence(revision),
    ] as const;
    try {
      return (await (broker.publishIfRoom?.(...write) ?? broker.publish(...write))).sequence;
    } catch (error) {
      if (failedWith(error, ApiCode.wrongLastSequence, ApiCode.wrongLastSequenceInFlight)) return undefined;
      throw error;
    }
  }
}
