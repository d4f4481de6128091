import { ChipmuxError } from "../../../common/errors.js";
import { functionAt, libc } from "../../../host/native.js";
import { newArray } from "../../array/memory.js";
import type { Spec } from "../../array/shape.js";
import type { Steps } from "../../async/steps.js";
import { LARGE_COPY_BYTES, MEMCPY } from "../host-memory.js";
import type { Plugin } from "./api/plugin.js";
import type { Field, Pointer } from "./api/struct.js";
import type { Client } from "./client.js";
import { type MemoryLayout, parseLayout, rearrange, rowMajor } from "./layout.js";
import { Transfer } from "./transfer.js";

/** For how long the plugin may use the host memory that a buffer is made from. */
export const HOST_USE = { duringCall: 0, untilTransferred: 1, forBufferLife: 2 };

/** The event says when the plugin is done with the host's memory. */
export type Upload = [buffer: Pointer, event: Pointer];

export function noSuchDevice({ path }: Plugin, index: number, count: number): ChipmuxError {
  return new ChipmuxError("NO_SUCH_DEVICE", `${path} has no device ${index}`, `It has ${count}, counted from 0.`);
}

/** One of a client's devices, and the transfers to and from its memory. */
export class PjrtDevice {
  readonly client: Client;
  readonly plugin: Plugin;
  readonly handle: Pointer;
  readonly kind: string;
  /** Its place among the client's devices. */
  readonly index: number;
  /** A GPU's number in its vendor's runtime. */
  readonly ordinal?: number;
  readonly #copy = libc(MEMCPY);

  constructor(client: Client, index: number, ordinal?: number) {
    const device = client.devices[index];
    if (!device) throw noSuchDevice(client.plugin, index, client.devices.length);
    this.client = client;
    this.plugin = client.plugin;
    this.handle = device.handle;
    this.kind = device.kind;
    this.index = index;
    this.ordinal = ordinal;
  }

  /** What the compiler knows it by. */
  get id(): number {
    const { plugin, handle } = this;
    const description = plugin.call("Device_GetDescription", { device: handle }).pointer("device_description");
    return plugin.call("DeviceDescription_Id", { device_description: description }).number("id");
  }

  /** What an upload makes unless it is told otherwise. A TPU's has tiles, and for some shapes is not row-major. */
  defaultLayout(spec: Spec): MemoryLayout {
    const { plugin, client } = this;
    const rank = spec.shape.length;
    if (!plugin.has("Layouts_PJRT_Client_GetDefaultLayout")) return rowMajor(rank);
    const { type, dimensions } = Transfer.of(spec);
    const layout = plugin
      .call("Layouts_PJRT_Client_GetDefaultLayout", { client: client.handle, type, dims: dimensions, num_dims: rank })
      .pointer("layout");
    try {
      const made = plugin.call("Layouts_MemoryLayout_Serialize", { layout });
      const text = made.text("serialized_bytes", "serialized_bytes_size");
      functionAt(made.pointer("serialized_layout_deleter"), "void", ["void *"])(made.pointer("serialized_layout"));
      return parseLayout(text);
    } finally {
      plugin.call("Layouts_MemoryLayout_Destroy", { layout });
    }
  }

  upload(transfer: Transfer, source: Field, hostUse: number): Upload {
    const { spec, layout, encodedLayout = 0 } = transfer;
    if (!layout || !this.client.isHost) return this.#upload(transfer, source, hostUse, encodedLayout);
    // The CPU plugin takes and gives a buffer's bytes as they are, whatever layout it is asked for.
    const arranged = newArray(spec);
    rearrange(spec, source, rowMajor(spec.shape.length), arranged, layout);
    return this.#upload(transfer, arranged, HOST_USE.duringCall, 0);
  }

  #upload({ type, dimensionsAddress, spec }: Transfer, data: Field, hostUse: number, layout: Field): Upload {
    const made = this.plugin.call("Client_BufferFromHostBuffer", {
      client: this.client.handle,
      data,
      type,
      dims: dimensionsAddress,
      num_dims: spec.shape.length,
      host_buffer_semantics: hostUse,
      device: this.handle,
      device_layout: layout,
    });
    return [made.pointer("buffer"), made.pointer("done_with_host_buffer")];
  }

  /** Starts a copy to the host, and gives what waits for it. `target` must stay valid until then. */
  download(buffer: Pointer, transfer: Transfer, target: Field): Steps<void> {
    const { plugin, client } = this;
    const { byteLength, rowMajor, layout } = transfer;
    if (byteLength === 0) return this.untilReady(buffer);
    if (client.isHost && (layout || byteLength <= LARGE_COPY_BYTES))
      return this.#copyWhenReady(buffer, transfer, target);
    const copying = { src: buffer, host_layout: rowMajor, dst: target, dst_size: byteLength };
    return plugin.finish(plugin.call("Buffer_ToHostBuffer", copying).pointer("event"));
  }

  *#copyWhenReady(buffer: Pointer, { spec, byteLength, layout }: Transfer, target: Field): Steps<void> {
    yield* this.untilReady(buffer);
    const source = this.plugin.call("Buffer_UnsafePointer", { buffer }).pointer("buffer_pointer");
    if (layout) rearrange(spec, source, layout, target, rowMajor(spec.shape.length));
    else this.#copy(target, source, byteLength);
  }

  untilReady(buffer: Pointer): Steps<void> {
    return this.plugin.finish(this.plugin.call("Buffer_ReadyEvent", { buffer }).pointer("event"));
  }
}
