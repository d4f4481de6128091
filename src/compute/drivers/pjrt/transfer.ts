import { LRUCache } from "lru-cache";
import { byteLengthOf } from "../../array/dtype.js";
import type { Spec } from "../../array/shape.js";
import { BUFFER_TYPES } from "./api/abi.js";
import { addressOf, type Pointer, type Struct } from "./api/struct.js";
import { encodeLayout, type MemoryLayout, rowMajor } from "./layout.js";

const MOST_KEPT = 1024;

/** A spec in the forms that the plugin takes, made once. */
export class Transfer {
  static readonly #kept = new LRUCache<string, Transfer>({ max: MOST_KEPT });

  readonly spec: Spec;
  readonly byteLength: number;
  readonly dimensions: BigInt64Array;
  readonly dimensionsAddress: Pointer;
  readonly type: number;
  /** Without it, a download would keep the device's own layout. */
  readonly rowMajor: Struct;
  /** The array's layout on the device, if that is not the default. */
  readonly layout?: MemoryLayout;
  readonly encodedLayout?: Struct;

  constructor(spec: Spec, layout?: MemoryLayout) {
    this.spec = spec;
    this.byteLength = byteLengthOf(spec.dtype, spec.size);
    this.dimensions = BigInt64Array.from(spec.shape, BigInt);
    this.dimensionsAddress = addressOf(this.dimensions);
    this.type = BUFFER_TYPES[spec.dtype as keyof typeof BUFFER_TYPES];
    this.rowMajor = encodeLayout(rowMajor(spec.shape.length));
    this.layout = layout;
    this.encodedLayout = layout && encodeLayout(layout);
  }

  /** In the default layout. */
  static of(spec: Spec): Transfer {
    const known = Transfer.#kept.get(spec.key);
    if (known) return known;
    const transfer = new Transfer(spec);
    Transfer.#kept.set(spec.key, transfer);
    return transfer;
  }
}
