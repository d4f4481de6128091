import { inPackages } from "../interop/peers.js";

export function libtpuOf(peer: string): string {
  return inPackages(peer, "libtpu/libtpu.so");
}
