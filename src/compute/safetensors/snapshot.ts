import type { TypedArray } from "../array/dtype.js";
import type { DeviceBuffer } from "../driver.js";
import { Loans } from "../model/loans.js";
import { download } from "../tensor/transfer.js";
import type { View } from "../tensor/view.js";

/** A tensor's elements as of one moment, whatever then becomes of the tensor or its Accelerator. */
export interface Snapshot {
  /** Comes at most once, and before `release`. */
  read(): Promise<TypedArray>;
  /** Harmless to call again. */
  release(): void;
}

export function snapshotOf(view: View): Snapshot {
  return view.spec.size > 0 && view.storage.context.device.tensors.retain ? keptOnDevice(view) : copiedToHost(view);
}

function keptOnDevice(view: View): Snapshot {
  const { tensors, uses } = view.storage.context.device;
  const loans = new Loans();
  const buffer = loans.take(view) as DeviceBuffer;
  uses.retain();
  let isHeld = true;
  return {
    read: () => tensors.download(buffer),
    release() {
      if (!isHeld) return;
      isHeld = false;
      loans.end();
      uses.release();
    },
  };
}

function copiedToHost(view: View): Snapshot {
  const copy = download(view);
  // A failure is reported by `read`, unless the save has failed before that.
  copy.catch(() => {});
  return { read: () => copy, release() {} };
}
