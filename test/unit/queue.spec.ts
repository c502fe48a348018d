import { Queue } from '../../lib/util/queue';
import { range } from '../support/wait';
import { fc } from './property';

// A step repeats its action often enough to make the queue compact itself.
const step = fc.tuple(fc.constantFrom('push', 'push', 'shift', 'shift', 'takeAll'), fc.nat(2500));

it('a Queue behaves like an array', () => {
  fc.assert(
    fc.property(fc.array(step), (steps) => {
      const queue = new Queue<number>();
      const model: number[] = [];
      let next = 0;
      for (const [action, times] of steps) {
        if (action === 'push') {
          for (const end = next + times; next < end; next++) {
            queue.push(next);
            model.push(next);
          }
        } else if (action === 'takeAll') expect(queue.takeAll().join()).toBe(model.splice(0).join());
        else {
          const shifted = (from: Queue<number> | number[]) => range(times).map(() => from.shift());
          expect(shifted(queue).join()).toBe(shifted(model).join());
        }
        expect([queue.size, queue.peek(), queue.toArray().join()]).toEqual([model.length, model[0], model.join()]);
      }
    }),
    { numRuns: 60 },
  );
});
