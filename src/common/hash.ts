/** Turns a name into 64 bits, half of them by FNV-1a. Loading `node:crypto` would add a tenth to every `run`. */
export function hashOf(text: string): bigint {
  let [high, low] = [0x811c9dc5, 0x811c9dc5];
  for (let at = 0; at < text.length; at++) {
    high = Math.imul(high ^ text.charCodeAt(at), 0x5bd1e995);
    high ^= high >>> 15;
    low = Math.imul(low ^ text.charCodeAt(at), 0x01000193);
  }
  return (BigInt(high >>> 0) << 32n) | BigInt(low >>> 0);
}
