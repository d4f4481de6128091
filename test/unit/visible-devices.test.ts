import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { range } from "../../src/common/collections.js";
import type { Gpu } from "../../src/vendors/cuda/gpu.js";
import type { NvmlDevice } from "../../src/vendors/cuda/nvml.js";
import { select } from "../../src/vendors/cuda/selection.js";
import { parseVisibleDevices } from "../../src/vendors/cuda/visible-devices.js";
import { SelectionVariables } from "../../src/vendors/inherited.js";
import { variableThatHides as hidesNpu } from "../../src/vendors/mblt/selection.js";
import { variableThatHides as hidesCard } from "../../src/vendors/ve/selection.js";

const distinctNumbers = fc.uniqueArray(fc.nat(7));
const someNumbers = fc.uniqueArray(fc.nat(7), { minLength: 1 });

describe("CUDA_VISIBLE_DEVICES", () => {
  const gpus = (changes: Record<number, Partial<Gpu>> = {}): Gpu[] =>
    range(4).map((n) => ({ model: "A", nodes: [], counted: true, uuid: `GPU-ab${n}-00`, ...changes[n] }));
  const chosen = (all: Gpu[], text: string, more = {}, mps?: Parameters<typeof select>[2]) =>
    select(all, { CUDA_VISIBLE_DEVICES: text, ...more }, mps).targets.map(
      ({ gpu, instance }) => instance?.uuid ?? all.indexOf(gpu),
    );

  test("numbers are read whatever the spaces, up to the first invalid entry", () => {
    const invalid = fc.constantFrom("-1", "none", "", "GPU-ab");
    fc.assert(
      fc.property(someNumbers, fc.constantFrom(",", " ,", ", "), invalid, fc.string(), (numbers, comma, bad, rest) => {
        expect(parseVisibleDevices(numbers.join(comma))).toEqual({ entries: numbers });
        expect(parseVisibleDevices([...numbers, bad, rest].join(comma))).toEqual({ entries: numbers, badEntry: bad });
      }),
    );
  });

  test("any text gives distinct entries of one form", () => {
    const piece = fc.oneof(fc.constantFrom(",", ",", "0", "1", " ", "-", "GPU-", "MIG-"), fc.string({ maxLength: 2 }));
    fc.assert(
      fc.property(fc.array(piece), (pieces) => {
        const entries: (string | number)[] = parseVisibleDevices(pieces.join("")).entries;
        expect(new Set(entries).size).toBe(entries.length);
        const areNames = entries.every((entry) => /^(GPU|MIG)-/.test(`${entry}`));
        expect(areNames || entries.every((entry) => Number.isInteger(entry) && Number(entry) >= 0)).toBe(true);
      }),
    );
  });

  test.each<[string, number[]]>([
    ["3,2", [3, 2]],
    ["", []],
    ["NoDevFiles", []],
    ["0,2,-1,1", [0, 2]],
    ["1,4,2", [1]],
    ["1,", [1]],
    ["1 2", [1]],
    ["1,1", []],
    ["GPU-ab2-00, GPU-ab0", [2, 0]],
    ["GPU-ab", []],
    ["GPU-ab1,2", [1]],
    ["MIG-ab1", []],
  ])("%j selects %j", (text, expected) => expect(chosen(gpus(), text)).toEqual(expected));

  test("numbers count only the GPUs that this process can reach", () => {
    expect(chosen(gpus({ 0: { counted: false }, 2: { counted: false } }), "1")).toEqual([3]);
  });

  const instances = [1, 2].map((n) => ({ uuid: `MIG-${n}f`, path: `${n}/0`, nvml: {} as NvmlDevice }));

  test.each<Partial<Gpu>>([{ model: "B" }, { counted: "unknown" }, { instances }])(
    "beside a GPU with %j, numbers select all or nothing",
    (change) => {
      fc.assert(
        fc.property(fc.shuffledSubarray(range(4)), (numbers) => {
          expect(chosen(gpus({ 1: change }), numbers.join())).toEqual(numbers.length === 4 ? numbers : []);
        }),
      );
      expect(chosen(gpus({ 1: change }), "GPU-ab2")).toEqual([2]);
    },
  );

  test("mixed models count by bus when CUDA is told to", () => {
    expect(chosen(gpus({ 1: { model: "B" } }), "2", { CUDA_DEVICE_ORDER: "PCI_BUS_ID" })).toEqual([2]);
  });

  test("an instance goes by either of its names", () => {
    expect(chosen(gpus({ 1: { instances } }), "MIG-2,MIG-GPU-ab1/1/0,MIG-GPU-ab1/3/0")).toEqual(["MIG-2f", "MIG-1f"]);
  });

  test("under MPS, numbers count the daemon's GPUs", () => {
    expect(chosen(gpus(), "1", {}, { selection: { CUDA_VISIBLE_DEVICES: "3,2" } })).toEqual([2]);
    expect(chosen(gpus(), "1", {}, { selection: {} })).toEqual([1]);
    expect(chosen(gpus(), "1", {}, {})).toEqual([]);
  });
});

describe("other kinds' variables", () => {
  const slots = (values: Record<string, string>) => range(8).filter((slot) => !hidesCard(slot, values));
  const npus = (values: Record<string, string>) => range(8).filter((number) => !hidesNpu(number, values));

  test("a list shows what it names", () => {
    fc.assert(
      fc.property(someNumbers, (numbers) => {
        const sorted = [...numbers].sort();
        expect(slots({ _VENODELIST: numbers.join(" ") })).toEqual(sorted);
        expect(slots({ VEDA_VISIBLE_DEVICES: numbers.map((slot) => `${slot}.1`).join() })).toEqual(sorted);
        expect(npus({ QBRUNTIME_VISIBLE_DEVICES: numbers.join() })).toEqual(sorted);
        expect(npus({ MACCEL_VISIBLE_DEVICES: numbers.join(", ") })).toEqual(sorted);
      }),
    );
  });

  test("nothing widens a scheduler's list of cards", () => {
    fc.assert(
      fc.property(distinctNumbers, fc.oneof(fc.string(), distinctNumbers.map(String)), (listed, veda) => {
        expect(listed).toEqual(
          expect.arrayContaining(slots({ _VENODELIST: listed.join(" "), VEDA_VISIBLE_DEVICES: veda })),
        );
      }),
    );
  });

  test.each<[Record<string, string>, number[]]>([
    [{ _VENODELIST: "" }, []],
    [{ _VENODELIST: "0,2" }, []],
    [{ VEDA_VISIBLE_DEVICES: "" }, range(8)],
    [{ VEDA_VISIBLE_DEVICES: "-1" }, range(8)],
    [{ VEDA_VISIBLE_DEVICES: "1 2" }, [1]],
    [{ _VENODELIST: "4 6", VEDA_VISIBLE_DEVICES: "1" }, [6]],
    [{ _VENODELIST: "1 2", VEDA_VISIBLE_DEVICES: "1,2" }, [1, 2]],
  ])("%j shows the slots %j", (values, expected) => expect(slots(values)).toEqual(expected));

  test.each<[string, number[]]>([
    ["", range(8)],
    ["-1", []],
    ["1,none", []],
  ])("%j shows the NPUs %j", (text, expected) => expect(npus({ QBRUNTIME_VISIBLE_DEVICES: text })).toEqual(expected));
});

describe("what a lease has replaced", () => {
  const selection = new SelectionVariables("toy", ["TOYS"]);
  const leased = (env: Record<string, string | undefined>, value: string) => ({
    ...env,
    ...selection.saveIn({ env: { TOYS: value } }, env, false).env,
  });

  test("is recovered through any number of leases, until a scheduler starts another job", () => {
    fc.assert(
      fc.property(
        fc.option(fc.string(), { nil: undefined }),
        fc.array(fc.string(), { minLength: 1 }),
        (first, values) => {
          const env = values.reduce(leased, { TOYS: first, SLURM_JOB_ID: "7" });
          expect(selection.inherited(env).values.TOYS).toBe(first);
          expect(selection.inherited({ ...env, TOYS: undefined }).values.TOYS).toBe(first);
          expect(selection.inherited({ ...env, TOYS: `${env.TOYS}!` }).values.TOYS).toBe(`${env.TOYS}!`);
          expect(selection.inherited({ ...env, SLURM_STEP_ID: "0" }).values.TOYS).toBe(values.at(-1));
        },
      ),
    );
  });

  test("widens nothing if it is damaged", () => {
    fc.assert(
      fc.property(fc.oneof(fc.string(), fc.json()), (saved) => {
        expect(selection.inherited({ TOYS: "1", CHIPMUX_INHERITED_TOY: saved }).values).toEqual({ TOYS: "1" });
      }),
    );
  });
});
