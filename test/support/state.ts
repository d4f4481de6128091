import fc from "fast-check";
import { expect, test } from "vitest";
import { range } from "../../src/common/collections.js";
import type { DeviceBuffer } from "../../src/compute/driver.js";
import { type Accelerator, jit, scope, Tensor } from "../../src/index.js";
import { expectError } from "./errors.js";

export interface StateSubject {
  device: Accelerator;
  open(): Accelerator;
  /** Of a buffer that has been computed. */
  addressOf(buffer: DeviceBuffer): bigint;
  /** How many random programs to compile. */
  programs: number;
}

/** What every device must do for a jit function that changes tensors, and for its `async`. */
export function testState({ device, open, addressOf, programs }: StateSubject): void {
  const counting = (...shape: number[]) =>
    device
      .arange(shape.reduce((a, b) => a * b))
      .view(shape)
      .to("float32");
  const flat = (tensor: Tensor) => tensor.flatten().tolist();
  const placeOf = (tensor: Tensor) => {
    tensor.dataSync();
    return addressOf(Tensor.unwrap(tensor).buffer());
  };
  /** Fails while running if the divisor is 0. */
  const quotient = (divisor: Tensor) => device.tensor(6n).floorDivide(divisor).to("float32");

  test("a jit function changes its arguments and tensors from outside it, and every view sees that", () => {
    const [total, x] = [device.zeros([]), counting(2, 3)];
    const row = x.select(0, 1);
    const step = jit((given) => {
      given.mul_(2).select(1, 0).fill_(-1);
      total.add_(given.sum());
    });
    step(x);
    step(x);
    expect([flat(x), flat(row), total.item(), step.cached]).toEqual([[-1, 4, 8, -1, 16, 20], [-1, 16, 20], 68, 1]);
  });

  test("it writes through an argument that is part of a storage, at any offset", () => {
    const x = device.zeros([3, 3]);
    const bump = jit((part) => part.add_(1).sum());
    const sums = [x.select(0, 1), x.select(0, 2), x.select(1, 1), x.select(1, 2), x.view(9)].map((part) => bump(part));
    expect([flat(x), sums.map((sum) => sum.item())]).toEqual([
      [1, 2, 2, 2, 3, 3, 2, 3, 3],
      [3, 3, 5, 5, 21],
    ]);
  });

  test("a tensor that it has changed and returns is that tensor, and no copy", () => {
    const x = device.zeros([2]);
    jit((given) => given.add_(1))(x).mul_(5);
    expect(flat(x)).toEqual([5, 5]);
  });

  test("tensors that share a storage see each other's writes, as they would without jit", () => {
    const outside = counting(4);
    const step = jit((a, b) => a.add_(1).mul(b).add(outside));
    const [x, y] = [counting(4), counting(4)];
    const results = [step(x, y), step(x, x), step(y, y), step(outside, outside), step(x, y)];
    expect(results.map(flat)).toEqual([
      [0, 3, 8, 15],
      [4, 10, 18, 28],
      [1, 5, 11, 19],
      [2, 6, 12, 20],
      [4, 10, 18, 28],
    ]);
  });

  test("random writes and reads give what they give without jit", () => {
    const parts = [
      (x: Tensor) => x,
      (x: Tensor) => x.t(),
      (x: Tensor) => x.select(0, 1),
      (x: Tensor) => x.select(1, 2),
      (x: Tensor) => x.narrow(0, 2, 1),
      (x: Tensor) => x.view(9).slice(0, 1, 7, 2),
    ];
    const place = fc.tuple(fc.nat(2), fc.constantFrom(...parts));
    const run = (steps: [[number, (x: Tensor) => Tensor], [number, (x: Tensor) => Tensor]][], tensors: Tensor[]) =>
      steps.map(([[to, target], [from, source]], index) => {
        const [written, read] = [target(tensors[to] as Tensor), source(tensors[from] as Tensor)];
        const seen = read.mul(2);
        if (read.numel() === written.numel()) written.copy_(read.reshape(written.shape));
        else written.add_(index + 1);
        return seen;
      });
    const property = fc.property(
      fc.array(fc.tuple(place, place), { minLength: 1, maxLength: 5 }),
      fc.tuple(fc.nat(2), fc.nat(2)),
      (steps, [first, second]) => {
        const outcome = (wrap: typeof jit) =>
          scope(() => {
            const all = range(3).map((index) => counting(3, 3).add(10 * index));
            const body = wrap((a: Tensor, b: Tensor) => run(steps, [a, b, all[2] as Tensor]));
            return [...body(all[first] as Tensor, all[second] as Tensor), ...all].map(flat);
          });
        expect(outcome(jit)).toEqual(outcome(((fn: unknown) => fn) as typeof jit));
      },
    );
    fc.assert(property, { seed: 22, numRuns: programs });
  });

  test("a write of a few elements leaves the others where they are, with or without jit", async () => {
    const cache = device.zeros([4, 64, 8]);
    const store = jit((into, values, divisor) => {
      into.select(1, 3).copy_(values.mul(quotient(divisor)));
      into.select(0, 2).add_(1);
      return into.sum();
    });
    const [values, divisor] = [device.ones([4, 8]), device.tensor(3n)];
    const writes = [
      () => cache.select(1, 5).fill_(1),
      () => cache.select(0, 1).fill_(1),
      () => store(cache, values, divisor),
      () => store.async(cache, values, divisor),
    ];
    const place = placeOf(cache);
    for (const write of writes) {
      await write();
      expect(placeOf(cache)).toBe(place);
    }
    expect(cache.sum().item()).toBe(24 + 512 + 56 + 512 + 504);
  });

  test("elements that are being read elsewhere are not written over", async () => {
    const x = device.zeros([2, 4]);
    const buffer = Tensor.unwrap(x).buffer();
    const { tensors } = Tensor.unwrap(x).storage.context.device;
    tensors.retain?.(buffer);
    jit((given) => given.select(1, 0).fill_(7))(x);
    expect([flat(x), [...(await tensors.download(buffer))]]).toEqual([[7, 0, 0, 0, 7, 0, 0, 0], Array(8).fill(0)]);
    tensors.free(buffer);
  });

  test.each(["at once", "async"])("a call that fails (%s) makes no later write, and loses nothing", async (how) => {
    const [weights, cache] = [counting(3), counting(2, 3)];
    const step = jit((divisor) => {
      const scale = quotient(divisor);
      cache.select(1, 1).fill_(scale);
      return weights.mul_(scale).sum();
    });
    const call = async (divisor: bigint) =>
      (await (how === "async" ? step.async : step)(device.tensor(divisor))).item();
    await expectError(() => call(0n), "COMPUTE_FAILED", /division by zero/i);
    expect([flat(weights), flat(cache)]).toEqual([range(3), range(6)]);
    expect([await call(3n), flat(cache)]).toEqual([6, [0, 2, 2, 3, 2, 5]]);
  });

  test("it can return the elements that it has changed in another shape", () => {
    const x = device.zeros([2, 2]);
    const changed = jit(() => {
      x.select(0, 1).fill_(7);
      return x.flatten().clone();
    })();
    expect(flat(x)).toEqual([0, 0, 7, 7]);
    x.zero_();
    expect(flat(changed)).toEqual([0, 0, 7, 7]);
  });

  test("a failed call whose results nobody reads is still reported, once", async () => {
    const weights = counting(3);
    const step = jit((divisor) => void weights.mul_(quotient(divisor)));
    await expectError(() => [step(device.tensor(0n)), flat(weights)], "COMPUTE_FAILED");
    await expectError(() => [step(device.tensor(0n)), step(device.tensor(1n))], "COMPUTE_FAILED");
    expect(flat(weights)).toEqual(range(3));
  });

  test("asynchronous calls that share a tensor take effect in the order in which they were made", async () => {
    const x = device.ones([2]);
    const [double, bump, read] = [jit((v) => void v.mul_(2)), jit((v) => void v.add_(1)), jit((v) => v.sum())];
    const calls = [read, double, read, bump, double, read].map((fn) => fn.async(x));
    x.dispose();
    expect((await Promise.all(calls)).map((result) => result?.item()).filter(Boolean)).toEqual([2, 4, 12]);
  });

  test("until one has settled, nothing else reads what it writes or writes what it reads", async () => {
    const [written, read] = [device.zeros([2]), device.ones([2])];
    const add = jit((a, b) => void a.add_(b));
    const call = add.async(written, read);
    const refused = [
      () => written.neg(),
      () => written.data(),
      () => read.zero_(),
      () => read.resize_(5),
      () => add(read, device.ones([2])),
      () => jit((v) => v.add(written))(read),
    ];
    const outcomes = refused.map((action) => expectError(action, "STILL_IN_USE", /asynchronous call/));
    expect(flat(read.neg())).toEqual([-1, -1]);
    await Promise.all([...outcomes, call]);
    expect([flat(written), flat(read.zero_())]).toEqual([
      [1, 1],
      [0, 0],
    ]);
  });

  test("an asynchronous call outlasts its function, and is refused its results if the Accelerator has ended", async () => {
    const square = jit((x) => x.mul_(x).sum());
    const call = square.async(counting(4));
    square.dispose();
    expect((await call).item()).toBe(14);

    const other = open();
    const cut = jit((x) => x.add_(1).sum()).async(other.ones([1024]));
    other.dispose();
    await expectError(() => cut, "DISPOSED");
    await expectError(() => jit((x) => [x, square.async(x)])(counting(1)), "NOT_TRACEABLE", /asynchronous/);
  });
}
