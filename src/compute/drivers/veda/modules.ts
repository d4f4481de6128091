import type { KernelArgument, Modules } from "../../driver.js";
import type { Channel } from "./channel.js";
import type { Argument } from "./protocol.js";
import type { CardBuffer } from "./tensors.js";

/** The user's own `.vso` libraries. */
export function modulesOn(channel: Channel): Modules {
  return {
    async load(path) {
      const module = await channel.ask("loadModule", path);
      return {
        async find(name) {
          const kernel = await channel.ask("findKernel", module, name);
          return {
            launch: (args) => channel.send(["launch", kernel, args.map(encode)]),
            call: (args) => channel.ask("call", kernel, args.map(encode)),
          };
        },
        free: () => channel.sendLater(["unloadModule", module]),
      };
    },
  };
}

function encode([type, value]: KernelArgument): Argument {
  if (value === null) return ["uint64", 0];
  if (typeof value !== "object") return [type, value];
  const { id, byteOffset } = value as CardBuffer;
  return [type, [id, byteOffset]];
}
