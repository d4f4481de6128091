import { basename } from "node:path";
import { ChipmuxError, messageOf } from "../../../common/errors.js";
import { Uses } from "../../async/lifetime.js";
import { decodeNamedValues, encodeOptions, type NamedValues } from "./api/named-values.js";
import type { Plugin } from "./api/plugin.js";
import type { Pointer } from "./api/struct.js";
import { Stream } from "./stream.js";

export interface DeviceInfo {
  /** Such as `TPU v6 lite`. */
  kind: string;
  processIndex: number;
  attributes: Record<string, number | number[]>;
}

export function describeDevice(plugin: Plugin, description: Pointer): DeviceInfo {
  const subject = { device_description: description };
  const found = plugin.call("DeviceDescription_Attributes", subject);
  return {
    attributes: decodeNamedValues(found.pointer("attributes"), found.number("num_attributes")),
    kind: plugin.call("DeviceDescription_Kind", subject).text("device_kind", "device_kind_size"),
    processIndex: plugin.call("DeviceDescription_ProcessIndex", subject).number("process_index"),
  };
}

/**
 * A started runtime. Programs are compiled for it and issued in its one order, whichever of its devices they run on. Its
 * maker holds one of its `uses`.
 */
export class Client {
  readonly plugin: Plugin;
  readonly handle: Pointer;
  /** Such as `tpu`, `cuda` or `cpu`. */
  readonly platform: string;
  readonly version: string;
  readonly devices: (DeviceInfo & { handle: Pointer })[];
  readonly stream = new Stream();
  readonly uses: Uses;

  constructor(plugin: Plugin, options: NamedValues, onClosed?: () => void) {
    const client = create(plugin, options);
    const destroy = plugin.owe("Client_Destroy", { client });
    this.plugin = plugin;
    this.handle = client;
    this.uses = new Uses(() => {
      destroy();
      onClosed?.();
    });
    this.platform = plugin.call("Client_PlatformName", { client }).text("platform_name", "platform_name_size");
    this.version = plugin.call("Client_PlatformVersion", { client }).text("platform_version", "platform_version_size");
    this.devices = plugin
      .call("Client_AddressableDevices", { client })
      .list("addressable_devices", "num_addressable_devices")
      .map((device) => ({
        handle: device,
        ...describeDevice(plugin, plugin.call("Device_GetDescription", { device }).pointer("device_description")),
      }));
  }

  /** The memory of its devices is the host's. */
  get isHost(): boolean {
    return this.platform === "cpu";
  }
}

function create(plugin: Plugin, options: NamedValues): Pointer {
  try {
    return plugin.call("Client_Create", encodeOptions(options)).pointer("client");
  } catch (cause) {
    const fix = "See `chipmux ls` for the state of the device, and check that the plugin is recent enough for it.";
    throw new ChipmuxError("DEVICE_UNUSABLE", `${basename(plugin.path)} could not start: ${messageOf(cause)}`, fix, {
      cause,
    });
  }
}
