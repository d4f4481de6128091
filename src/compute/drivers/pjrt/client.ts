import { statSync } from "node:fs";
import { cpus } from "node:os";
import { basename } from "node:path";
import { ChipmuxError, messageOf } from "../../../common/errors.js";
import { functionAt, libc } from "../../../host/native.js";
import { byteLengthOf } from "../../array/dtype.js";
import { newArray } from "../../array/memory.js";
import type { Spec } from "../../array/shape.js";
import { Uses } from "../../async/lifetime.js";
import type { Steps } from "../../async/steps.js";
import { addressOf, BUFFER_TYPES, type Field, type Pointer, type Struct } from "./abi.js";
import { encodeLayout, type Layout, parseLayout, rowMajor } from "./layout.js";
import { decodeNamedValues, encodeNamedValues, type NamedValues } from "./named-values.js";
import type { Plugin } from "./plugin.js";
import { rearrange } from "./rearrange.js";

/** For how long the plugin may use the host memory that a buffer is made from. */
export const HOST_USE = { duringCall: 0, untilTransferred: 1, forBufferLife: 2 };

/** Up to this size, copying a finished buffer ourselves is quicker than handing the copy to the plugin's threads. */
const SMALL_COPY_BYTES = 256 * 1024;

export interface DeviceInfo {
  /** Such as `TPU v6 lite`. */
  kind: string;
  processIndex: number;
  attributes: Record<string, number | number[]>;
}

export function describeDevice(plugin: Plugin, description: Pointer): DeviceInfo {
  const found = plugin.call("DeviceDescription_Attributes", description);
  return {
    attributes: decodeNamedValues(found.pointer(2), found.number(1)),
    kind: plugin.call("DeviceDescription_Kind", description).text(1),
    processIndex: plugin.call("DeviceDescription_ProcessIndex", description).number(1),
  };
}

/** A started runtime. Its maker holds one of its `uses`. */
export class Client {
  readonly plugin: Plugin;
  readonly handle: Pointer;
  /** Such as `tpu`, `cuda` or `cpu`. */
  readonly platform: string;
  readonly version: string;
  readonly devices: (DeviceInfo & { handle: Pointer })[];
  readonly uses: Uses;

  constructor(plugin: Plugin, options: NamedValues, onClosed?: () => void) {
    this.plugin = plugin;
    this.handle = create(plugin, options);
    const destroy = plugin.owe("Client_Destroy", this.handle);
    this.uses = new Uses(() => {
      destroy();
      onClosed?.();
    });
    this.platform = plugin.call("Client_PlatformName", this.handle).text(1);
    this.version = plugin.call("Client_PlatformVersion", this.handle).text(1);
    this.devices = plugin
      .call("Client_AddressableDevices", this.handle)
      .list(1)
      .map((handle) => ({
        handle,
        ...describeDevice(plugin, plugin.call("Device_GetDescription", handle).pointer(1)),
      }));
  }
}

function create(plugin: Plugin, options: NamedValues): Pointer {
  try {
    return plugin.call("Client_Create", ...encodeNamedValues(options)).pointer(6);
  } catch (cause) {
    const fix = "See `chipmux ls` for the state of the device, and check that the plugin is recent enough for it.";
    throw new ChipmuxError("DEVICE_UNUSABLE", `${basename(plugin.path)} could not start: ${messageOf(cause)}`, fix, {
      cause,
    });
  }
}

export function noSuchDevice({ path }: Plugin, index: number, count: number): ChipmuxError {
  return new ChipmuxError("NO_SUCH_DEVICE", `${path} has no device ${index}`, `It has ${count}, counted from 0.`);
}

/** A spec in the forms that the plugin takes, made once. */
export class Transfer {
  readonly spec: Spec;
  readonly byteLength: number;
  readonly dimensions: BigInt64Array;
  readonly dimensionsAddress: Pointer;
  readonly type: number;
  /** Without it, a download would keep the device's own layout. */
  readonly rowMajor: Struct;
  /** The array's layout on the device, if that is not the default. */
  readonly layout?: Layout;
  readonly encodedLayout?: Struct;

  constructor(spec: Spec, layout?: Layout) {
    this.spec = spec;
    this.byteLength = byteLengthOf(spec.dtype, spec.size);
    this.dimensions = BigInt64Array.from(spec.shape, BigInt);
    this.dimensionsAddress = addressOf(this.dimensions);
    this.type = BUFFER_TYPES[spec.dtype as keyof typeof BUFFER_TYPES];
    this.rowMajor = encodeLayout(rowMajor(spec.shape.length));
    this.layout = layout;
    this.encodedLayout = layout && encodeLayout(layout);
  }
}

/** One of a client's devices. */
export class PjrtDevice {
  readonly client: Client;
  readonly plugin: Plugin;
  readonly handle: Pointer;
  readonly kind: string;
  /** Its memory is the host's. */
  readonly isHost: boolean;
  /** A GPU's number in its vendor's runtime. */
  readonly ordinal?: number;
  readonly #copy = libc("void memcpy(void *target, const void *source, size_t length)");

  constructor(client: Client, index: number, ordinal?: number) {
    const device = client.devices[index];
    if (!device) throw noSuchDevice(client.plugin, index, client.devices.length);
    this.client = client;
    this.plugin = client.plugin;
    this.handle = device.handle;
    this.kind = device.kind;
    this.isHost = client.platform === "cpu";
    this.ordinal = ordinal;
  }

  /** Everything but the program that decides what the compiler makes. Some plugins give no version of their own. */
  get compilerIdentity(): string {
    const { size, mtimeMs } = statSync(this.plugin.path);
    const { XLA_FLAGS, LIBTPU_INIT_ARGS } = process.env;
    const processor = this.isHost && cpus()[0]?.model;
    return JSON.stringify([
      this.client.version,
      this.plugin.version,
      size,
      mtimeMs,
      this.kind,
      processor,
      XLA_FLAGS,
      LIBTPU_INIT_ARGS,
    ]);
  }

  /** What an upload makes unless it is told otherwise. A TPU's has tiles, and for some shapes is not row-major. */
  defaultLayout(spec: Spec): Layout {
    const { plugin, client } = this;
    const rank = spec.shape.length;
    if (!plugin.has("Layouts_PJRT_Client_GetDefaultLayout")) return rowMajor(rank);
    const { type, dimensions } = new Transfer(spec);
    const layout = plugin
      .call("Layouts_PJRT_Client_GetDefaultLayout", client.handle, type, dimensions, rank)
      .pointer(4);
    try {
      const serialized = plugin.call("Layouts_MemoryLayout_Serialize", layout);
      const text = serialized.text(1);
      functionAt(serialized.pointer(4), "void", ["void *"])(serialized.pointer(3));
      return parseLayout(text);
    } finally {
      plugin.call("Layouts_MemoryLayout_Destroy", layout);
    }
  }

  /** The event says when the plugin is done with `source`. */
  upload(transfer: Transfer, source: Field, hostUse: number): [buffer: Pointer, event: Pointer] {
    const { spec, layout, encodedLayout = 0 } = transfer;
    if (!this.isHost || !layout) return this.#upload(transfer, source, hostUse, encodedLayout);
    // The CPU plugin takes and gives a buffer's bytes as they are, whatever layout it is asked for.
    const arranged = newArray(spec);
    rearrange(spec, source, rowMajor(spec.shape.length), arranged, layout);
    return this.#upload(transfer, arranged, HOST_USE.duringCall, 0);
  }

  #upload(
    { type, dimensionsAddress, spec }: Transfer,
    source: Field,
    hostUse: number,
    layout: Field,
  ): [Pointer, Pointer] {
    const { plugin, client, handle } = this;
    const rank = spec.shape.length;
    const made = plugin.call(
      "Client_BufferFromHostBuffer",
      client.handle,
      source,
      type,
      dimensionsAddress,
      rank,
      0,
      0,
      hostUse,
      handle,
      0,
      layout,
    );
    return [made.pointer(12), made.pointer(11)];
  }

  /** Starts a copy to the host, and gives what waits for it. `target` must stay valid until then. */
  download(buffer: Pointer, transfer: Transfer, target: Field): Steps<void> {
    const { plugin } = this;
    const { byteLength, rowMajor, layout } = transfer;
    if (this.isHost && (layout || byteLength <= SMALL_COPY_BYTES)) return this.#copyWhenReady(buffer, transfer, target);
    return plugin.finish(plugin.call("Buffer_ToHostBuffer", buffer, rowMajor, target, byteLength).pointer(4));
  }

  *#copyWhenReady(buffer: Pointer, { spec, byteLength, layout }: Transfer, target: Field): Steps<void> {
    yield* this.untilReady(buffer);
    const source = this.plugin.call("Buffer_UnsafePointer", buffer).pointer(1);
    if (layout) rearrange(spec, source, layout, target, rowMajor(spec.shape.length));
    else this.#copy(target, source, byteLength);
  }

  untilReady(buffer: Pointer): Steps<void> {
    return this.plugin.finish(this.plugin.call("Buffer_ReadyEvent", buffer).pointer(1));
  }
}
