import { mblt } from "../../../vendors/mblt/index.js";
import type { Driver } from "../../driver.js";
import { Bridge } from "./bridge.js";
import { QbDevice } from "./device.js";
import { launchModel } from "./launch.js";
import { pinnedAllocator } from "./pinned.js";

/** Mobilint's NPUs, through the Python package of qb Runtime, which has no C interface. */
export const qbDriver: Driver = {
  kind: mblt.kind,
  checkLibraries: (target) => void Bridge.load(target),
  open(target) {
    const device = new QbDevice(target);
    return {
      runtime: device.runtime,
      concurrency: device.concurrency,
      pinned: pinnedAllocator(device),
      models: { formats: ["mxq"], load: (source, options) => launchModel(device, source, options) },
      close(onClosed) {
        device.close();
        onClosed();
      },
    };
  },
};
