import { errorPattern } from '../../lib/admin/groups/error-pattern';
import { fc } from './property';

it.each([
  ['Order 42 not found', 'Order … not found'],
  ['Balance -1,204.50 is below 0', 'Balance … is below …'],
  ['No row 3f2504e0-4f89-11d3-9a0c-0305e82c3301', 'No row …'],
  ['No row usr_abcdefab-abcd-abcd-abcd-abcdefabcdef', 'No row usr_…'],
  ['No row 01ARZ3NDEKTSV4RRFFQ69G5FAV', 'No row …'],
  ['No row 507f1f77bcf86cd799439011 or 0xff or deadbeef', 'No row … or … or …'],
  ['No row V1StGXR8_Z5jdHi6B-myT', 'No row …'],
  ['ord_8f3KqZ and ord_KqZxWp failed in ch_3NxYz2LkdIwHu7ix0B3n0W8E', 'ord_… and ord_… failed in ch_…'],
  ['user-42-locked: order42', 'user-…-locked: order…'],
  ['Expired at 2027-01-01T10:00:00.123+02:00', 'Expired at …'],
  ['Expired at Fri, 01 Jan 2027 10:00:00 GMT', 'Expired at … GMT'],
  ['Expired at Sat Feb 06 2027 10:00:00', 'Expired at …'],
  ['connect ECONNREFUSED 10.0.3.7:5432', 'connect ECONNREFUSED …'],
  ['connect ECONNREFUSED fe80::abcd:ef:5432', 'connect ECONNREFUSED …'],
  ['No mailbox anna.müller+shop@example.co.uk.', 'No mailbox ….'],
  ['Timed out after 1500ms, then 30s', 'Timed out after …, then …'],
  ["Items ['1', '2', '3'] are gone", "Items ['…'] are gone"],
  ['订单123失败', '订单…失败'],
])('the pattern of %j is %j', (text, pattern) => {
  expect(errorPattern(text)).toBe(pattern);
});

it.each([
  ['card_declined', 'card_expired'],
  ['ECONNREFUSED', 'ECONNRESET'],
  ['S3 is down', 'EC2 is down'],
  ['column address1 is null', 'column phone1 is null'],
  ['user_firstName is missing', 'user_lastName is missing'],
  ['FK_UserAccount', 'FK_UserProfile'],
  ['S3ServiceException', 'S3TimeoutException'],
  ['PrismaClientKnownRequestError', 'PrismaClientUnknownRequestError'],
  ['a bad face', 'a dead cafe'],
  ['Cannot find @nestjs/core', 'Cannot find @nestjs/common'],
])('%j and %j stay apart', (a, b) => {
  expect(errorPattern(a)).not.toBe(errorPattern(b));
});

it('ignores any number, UUID, ULID, address and time between words, and keeps the words', () => {
  const value = fc.oneof(
    fc.integer().map(String),
    fc.double({ min: -1e9, max: 1e9, noNaN: true }).map((number) => number.toFixed(2)),
    fc.uuid(),
    fc.ulid().filter((id) => /\d[A-Z]+\d/.test(id)),
    fc.ipV4(),
    fc.date({ min: new Date(0), max: new Date(4e12), noInvalidDate: true }).map((date) => date.toISOString()),
  );
  const word = fc.string({ unit: fc.constantFrom(...'ghijklmnopqrstuvwxyz'), minLength: 1, maxLength: 12 });
  fc.assert(
    fc.property(word, value, word, (before, id, after) => {
      expect(errorPattern(`${before} ${id} ${after}`)).toBe(`${before} … ${after}`);
    }),
  );
});

// An expression that went back over its input would need hours for a million characters.
it.each(['a', '1', 'aB', 'a.', 'a@', 'a@a-', ':', '1:', '-', '… ', "1'", 'a_', 'Mon '])(
  'ends for a long run of %j',
  (piece) => {
    expect(errorPattern(`${piece.repeat(1e6 / piece.length)}!`).length).toBeLessThanOrEqual(2000);
  },
);
