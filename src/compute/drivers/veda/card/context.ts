import { ChipmuxError } from "../../../../common/errors.js";
import { atThreadEnd } from "../../../../host/thread-end.js";
import { VEDA_CONTEXT_MODE } from "../abi.js";
import { addressInVeda, bindVeda, nameOfResult } from "../library.js";
import { lostError } from "../protocol.js";
import { isInUse } from "../runtime.js";

/** The context's only stream, on which a kernel has every core. */
export const STREAM = 0;

/** A card's process, as VEDA's current context on this thread. */
export class CardContext {
  readonly veda = bindVeda();
  readonly id: string;
  /** veda-tensors' kernels on this card. */
  readonly handle: bigint;
  readonly #context: bigint;
  readonly #withdrawals: (() => void)[];
  /** Host memory that VEDA may use until the next synchronization. */
  readonly #lent: ArrayBufferView[] = [];

  constructor(id: string, ordinal: number) {
    const { veda } = this;
    this.id = id;
    if (isInUse(veda, ordinal)) {
      const message = `${id} has a VEDA context already, from another thread or library of this process`;
      throw new ChipmuxError(
        "DEVICES_BUSY",
        message,
        "VEDA allows one for each card. Close that one, or use another card.",
      );
    }
    const refuse = (what: string, result: number) => {
      const fix =
        "Check that VEOS runs on the card, that AVEO's runner (veoffload-aveorun) is installed, and that `ulimit -l` is unlimited.";
      return new ChipmuxError("DEVICE_UNUSABLE", `${id}: VEDA could not ${what} (${nameOfResult(veda, result)})`, fix);
    };
    const made = new BigUint64Array(1);
    const created = veda.vedaCtxCreate(made, VEDA_CONTEXT_MODE.OMP, ordinal);
    this.#context = made[0] as bigint;
    if (created !== 0) throw refuse("start a process on it", created);
    const loaded = veda.veda_tensors_get_handle_by_ctx(made, this.#context);
    this.handle = made[0] as bigint;
    if (loaded !== 0) {
      veda.vedaCtxDestroy(this.#context);
      throw refuse("load the kernels of veda-tensors", loaded);
    }
    // This thread ends without a word if the worker that opened the card is terminated. The last of these runs first.
    this.#withdrawals = [
      atThreadEnd(addressInVeda("vedaCtxDestroy"), this.#context),
      atThreadEnd(addressInVeda("veda_tensors_destroy_handle"), this.handle),
      atThreadEnd(addressInVeda("vedaStreamSynchronize"), BigInt(STREAM)),
    ];
  }

  /**
   * Every call is valid, so one that fails means that the card's process has. No other may follow: the failed request
   * stays in VEDA's queue, and waiting for it again would hang.
   */
  check(result: number): void {
    if (result === 0) return;
    this.#withdraw();
    throw lostError(this.id, `its process has failed (${nameOfResult(this.veda, result)})`);
  }

  lend<T extends ArrayBufferView>(memory: T): T {
    this.#lent.push(memory);
    return memory;
  }

  synchronize(): void {
    this.check(this.veda.vedaStreamSynchronize(STREAM));
    this.#lent.length = 0;
  }

  close(): void {
    this.synchronize();
    this.#withdraw();
    this.check(this.veda.veda_tensors_destroy_handle(this.handle));
    this.check(this.veda.vedaCtxDestroy(this.#context));
  }

  #withdraw(): void {
    for (const withdraw of this.#withdrawals) withdraw();
  }
}
