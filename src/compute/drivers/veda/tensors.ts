import { ChipmuxError } from "../../../common/errors.js";
import { bitsOf, byteLengthOf, type DType, type TypedArray } from "../../array/dtype.js";
import { allocateOnHost } from "../../array/memory.js";
import { type Spec, specOf } from "../../array/shape.js";
import type { Executable, Tensors } from "../../driver.js";
import type { Graph } from "../../graph/node.js";
import { DTYPE_CODES } from "./abi.js";
import type { Channel } from "./channel.js";
import { lowerGraph } from "./lowering/lower.js";
import type { Bits, Operands } from "./protocol.js";

export interface CardBuffer {
  /** What the card's thread knows the memory by. */
  id: number;
  byteOffset: number;
  spec: Spec;
  /** It lies over another buffer's memory, and owns none. */
  isWindow: boolean;
}

/** Tensors on a card. Every operation is queued for the card's thread. */
export class VedaTensors implements Tensors<CardBuffer> {
  readonly dtypes = Object.keys(DTYPE_CODES) as DType[];
  /** Its kernels take every position from the host. */
  readonly slicesAtOperands = false;
  readonly #channel: Channel;
  readonly #totalBytes: number;
  #nextId = 0;

  constructor(channel: Channel, totalBytes: number) {
    this.#channel = channel;
    this.#totalBytes = totalBytes;
  }

  upload(spec: Spec, data: TypedArray): CardBuffer {
    const byteLength = byteLengthOf(spec.dtype, spec.size);
    if (spec.size === 1) {
      this.#channel.sendLater(["uploadElement", this.#nextId, byteLength, bitsOf(data)[0] as Bits]);
    } else {
      this.#requireRoom(byteLength);
      const copy = allocateOnHost(spec, () => data.slice(0, spec.size));
      this.#channel.send(["upload", this.#nextId, copy], copy.buffer);
    }
    return this.#nextBuffer(spec);
  }

  download({ id, byteOffset, spec }: CardBuffer): Promise<TypedArray> {
    return this.#channel.ask("download", [id, byteOffset], spec.dtype, spec.size) as Promise<TypedArray>;
  }

  downloadSync({ id, byteOffset, spec }: CardBuffer): TypedArray {
    return this.#channel.askSync("download", [id, byteOffset], spec.dtype, spec.size) as TypedArray;
  }

  window(whole: CardBuffer, offset: number, spec: Spec): CardBuffer {
    return { id: whole.id, byteOffset: whole.byteOffset + byteLengthOf(spec.dtype, offset), spec, isWindow: true };
  }

  write(target: CardBuffer, offset: number, source: CardBuffer): CardBuffer {
    const { spec } = source;
    this.#channel.send([
      "copy",
      operandsOf([this.window(target, offset, spec), source]),
      byteLengthOf(spec.dtype, spec.size),
    ]);
    return target;
  }

  supersede(old: CardBuffer, next: CardBuffer): void {
    this.#channel.sendLater(["supersede", old.id, next.id]);
  }

  free(buffer: CardBuffer): void {
    if (!buffer.isWindow) this.#channel.sendLater(["free", buffer.id]);
  }

  compile(graph: Graph): Executable<CardBuffer> {
    const program = lowerGraph(graph);
    for (const { makes } of program.steps) for (const [, byteLength] of makes) this.#requireRoom(byteLength);
    const specs = graph.outputs.map(({ dtype, shape }) => specOf(dtype, shape));
    const id = this.#nextId++;
    this.#channel.sendLater(["define", id, program]);
    const runSync = (inputs: readonly CardBuffer[]) => {
      this.#channel.send(["run", id, operandsOf(inputs), this.#nextId]);
      return specs.map((spec) => this.#nextBuffer(spec));
    };
    return {
      runSync,
      run: async (inputs: readonly CardBuffer[]) => runSync(inputs),
      free: () => this.#channel.sendLater(["forget", id]),
    };
  }

  synchronize(): Promise<void> {
    return this.#channel.ask("synchronize");
  }

  #nextBuffer(spec: Spec): CardBuffer {
    return { id: this.#nextId++, byteOffset: 0, spec, isWindow: false };
  }

  /** Whether there is room at the moment shows only when the card comes to it. */
  #requireRoom(byteLength: number): void {
    if (byteLength <= this.#totalBytes) return;
    const message = `it needs ${byteLength} bytes at once, but the card has ${this.#totalBytes}`;
    throw new ChipmuxError("OUT_OF_MEMORY", message, "Work in smaller parts.");
  }
}

function operandsOf(buffers: readonly CardBuffer[]): Operands {
  const operands: Operands = [];
  for (const { id, byteOffset } of buffers) operands.push(id, byteOffset);
  return operands;
}
