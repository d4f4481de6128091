import { get, type IncomingMessage } from "node:http";
import { text } from "node:stream/consumers";

/** Uses `node:http` because loading the global `fetch` takes as long as starting Node. */
export async function fetchText(
  url: string,
  headers: Record<string, string>,
  timeoutMs: number,
): Promise<string | undefined> {
  const response = await new Promise<IncomingMessage>((resolve, reject) => {
    get(url, { headers, agent: false, signal: AbortSignal.timeout(timeoutMs) }, resolve).on("error", reject);
  });
  const body = await text(response);
  if (response.statusCode === 404) return undefined;
  if (response.statusCode !== 200) throw new Error(`HTTP status ${response.statusCode}`);
  return body;
}
