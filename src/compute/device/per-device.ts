import type { Device } from "./device.js";

/** Gives a function that finds a device's own value. That is made on first use, and freed before the device closes. */
export function perDevice<T>(make: () => T, free: (value: T) => void): (device: Device) => T {
  const values = new WeakMap<Device, T>();
  return (device) => {
    const known = values.get(device);
    if (known) return known;
    const value = make();
    values.set(device, value);
    device.beforeClosing(() => free(value));
    return value;
  };
}
