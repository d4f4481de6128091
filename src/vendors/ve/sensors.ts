import { range } from "../../common/collections.js";
import type { Host } from "../../host/host.js";
import type { Readings } from "../vendor.js";
import type { Card } from "./discover.js";

/** The card's two supplies, each as the numbers of its sensors: microvolts, then milliamperes. */
const SUPPLIES = {
  ve1: [
    [8, 12],
    [9, 13],
  ],
  ve3: [
    [36, 41],
    [37, 42],
  ],
} as const;

/** What NEC's own tools add for the rest of the board. */
const UNMETERED_WATTS = 5;
const FIRST_CORE_SENSOR = 14;
const MOST_CORES = 16;

/** Sensors refuse to be read before their first sample and while a card is offline. Memory and load are not in sysfs. */
export function readSensors(host: Host, { folder }: Card): Readings {
  if (folder === undefined) return {};
  const sensor = (number: number) => host.readNumber(`${folder}/sensor_${number}`) ?? Number.NaN;
  const supplies = host.readNumber(`${folder}/model`) === 3 ? SUPPLIES.ve3 : SUPPLIES.ve1;
  const watts = supplies.reduce((total, [volts, amperes]) => total + (sensor(volts) * sensor(amperes)) / 1e9, 0);

  const enabledCores = host.readNumber(`${folder}/cores_enable`) ?? 0;
  const temperatures = range(MOST_CORES)
    .filter((core) => enabledCores & (1 << core))
    .map((core) => sensor(FIRST_CORE_SENSOR + core) / 1e6)
    .filter((celsius) => celsius > 0);
  return {
    powerWatts: Number.isNaN(watts) ? undefined : watts + UNMETERED_WATTS,
    temperatureCelsius: temperatures.length > 0 ? Math.max(...temperatures) : undefined,
  };
}
