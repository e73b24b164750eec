import { expect, test } from 'vitest';
import { listRemedies } from '../../src/console/remedies.ts';
import { HOUR } from '../../src/model/time.ts';
import { toBlockReasonView } from '../../src/status/views.ts';
import { NOON } from '../support/controller-harness.ts';

const range = { start: NOON, end: NOON + HOUR };
const createHold = (hold, planHash?) =>
  toBlockReasonView({ hold, planHash, message: 'why', intervals: [range], deliveries: [] }, 't');
const confirmation = { operation: 'confirm', planHash: 'abc' };

test('the console offers the operations of a fix, each with its own arguments', () => {
  expect(listRemedies(createHold('spec_change', 'abc'))).toEqual([confirmation]);
  expect(listRemedies(createHold('paused'))).toEqual([{ operation: 'resume' }]);
  expect(listRemedies(createHold('bad_rows'))).toEqual([]);
  expect(listRemedies(createHold('segments_missing', 'abc'))).toEqual([
    { operation: 'rebuild', range },
    { operation: 'adopt', range },
    confirmation,
  ]);
  const fix = 'sluice retry t --cluster standby --from A --to B, then sluice resume t --cluster standby';
  expect(listRemedies({ ...createHold('cancelled'), fix })).toEqual([
    { operation: 'retry', range },
    { operation: 'resume' },
  ]);
});
