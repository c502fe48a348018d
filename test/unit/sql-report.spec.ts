import { fromStored, SQL_REPORT, toStored } from '../../lib/features/sql/report-record';
import { fc } from './property';

const backlog = { backlog: fc.nat(), oldestAt: fc.option(fc.date({ noInvalidDate: true })) };
const text = fc.tuple(fc.string({ unit: 'binary' }), fc.nat(100)).map(([part, times]) => part.repeat(times));
const row = fc.record({
  row: fc.nat().map(String),
  id: text,
  subject: text,
  key: fc.option(text),
  attempts: fc.nat(),
  error: text,
});
const status = fc.record({
  inbox: fc.record({ ...backlog, consumers: fc.array(fc.record({ consumer: fc.string(), ...backlog })) }),
  outbox: fc.record({ ...backlog, failing: fc.array(row, { maxLength: 30, size: 'max' }) }),
});

it('stores any backlogs within the size limit, with their totals and their oldest failing rows', () => {
  fc.assert(
    fc.property(status, fc.integer({ min: 256, max: 65_536 }), (given, maxBytes) => {
      const json = JSON.stringify(toStored(given, maxBytes));
      const { inbox, outbox } = fromStored(JSON.parse(json));

      expect(Buffer.byteLength(json)).toBeLessThanOrEqual(maxBytes);
      expect(SQL_REPORT.shape({ worker: 'w', interval: 1, counted: { at: 0, ...JSON.parse(json) } })).toBe(true);
      expect({ ...inbox, consumers: [] }).toEqual({ ...given.inbox, consumers: [] });
      expect({ ...outbox, failing: [] }).toEqual({ ...given.outbox, failing: [] });
      expect(given.inbox.consumers).toEqual(expect.arrayContaining(inbox.consumers));
      const rows = outbox.failing.map((each) => each.row);
      expect(rows).toEqual(given.outbox.failing.slice(0, rows.length).map((each) => each.row));
    }),
  );
});
