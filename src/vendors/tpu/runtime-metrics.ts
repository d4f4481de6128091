import { PbfReader, PbfWriter } from "pbf";
import type { Host, Listener } from "../../host/host.js";

// A client of the metrics service that libtpu runs inside a job. The numbers are fields of tpu_metric_service.proto.

const METHOD = "tpu.monitoring.runtime.RuntimeMetricService/GetRuntimeMetric";
const METRICS = ["tpu.runtime.hbm.memory.usage.bytes", "tpu.runtime.tensorcore.dutycycle.percent"];
/** A job that is stopped or stuck still accepts connections, and a listing must not wait for it. */
const TIMEOUT_MS = 300;

/** Each list is in the order of libtpu's device ids, and empty if the server does not have that metric. */
export interface RuntimeMetrics {
  memoryBytes: number[];
  dutyCyclePercent: number[];
}

export async function readRuntimeMetrics(host: Host, { address, port }: Listener): Promise<RuntimeMetrics> {
  const replies = await host.callGrpc(`http://${address}:${port}/${METHOD}`, METRICS.map(encodeRequest), TIMEOUT_MS);
  const [memoryBytes = [], dutyCyclePercent = []] = replies.map((reply) => reply && decodeGauges(reply));
  return { memoryBytes, dutyCyclePercent };
}

function encodeRequest(metric: string): Uint8Array {
  const writer = new PbfWriter();
  writer.writeStringField(1, metric);
  return writer.finish();
}

/** A row with no gauge gives NaN. Rows come unsorted, and ids may be those of the whole slice. */
export function decodeGauges(reply: Uint8Array): number[] {
  const rows = messagesAt(reply, [1, 3]).map((row) => ({
    id: numberIn(messagesAt(row, [1, 2])[0], { integer: 3, double: 4 }) ?? 0,
    value: numberIn(messagesAt(row, [3])[0], { double: 1, integer: 2 }) ?? Number.NaN,
  }));
  return rows.sort((a, b) => a.id - b.id).map(({ value }) => value);
}

/** The messages that are reached by following these fields inwards. */
function messagesAt(message: Uint8Array, [field, ...inner]: readonly number[]): Uint8Array[] {
  if (field === undefined) return [message];
  return new PbfReader(message).readFields<Uint8Array[]>((tag, found, reader) => {
    if (tag === field) found.push(...messagesAt(reader.readBytes(), inner));
  }, []);
}

function numberIn(oneOf: Uint8Array | undefined, fields: { integer: number; double: number }): number | undefined {
  const read = (tag: number, found: number[], reader: PbfReader) => {
    if (tag === fields.integer) found.push(reader.readVarint(true));
    if (tag === fields.double) found.push(reader.readDouble());
  };
  return oneOf && new PbfReader(oneOf).readFields(read, []).at(-1);
}
