import { constants, open } from "node:fs/promises";
import { setImmediate as nextTurn } from "node:timers/promises";

/** The most that is copied in one turn of the event loop. */
const CHUNK_BYTES = 4 * 1024 * 1024;
/** Node takes no length from 2^31 on. */
const MOST_BYTES_READ = 2 ** 30;

const HEAD_BYTES = 64;

export const GIT_LFS_POINTER = /^version https:\/\/git-lfs/;

/** The bytes of a model or a checkpoint, in a file or in memory. */
export interface Content {
  size: number;
  /** Fills `target` with the bytes from `position` on. The event loop turns meanwhile. */
  copyTo(target: Uint8Array, position: number): Promise<void>;
}

export function contentOf(bytes: Uint8Array): Content {
  return {
    size: bytes.length,
    async copyTo(target, position) {
      const wanted = bytes.subarray(position, position + target.length);
      for (let done = 0; done < wanted.length; done += CHUNK_BYTES) {
        await nextTurn();
        target.set(wanted.subarray(done, done + CHUNK_BYTES), done);
      }
    },
  };
}

export async function bytesAt(content: Content, { start, end }: { start: number; end: number }): Promise<Buffer> {
  const bytes = Buffer.alloc(end - start);
  await content.copyTo(bytes, start);
  return bytes;
}

/** The next few bytes, which are enough to tell a format. */
export async function headAt(content: Content, position: number): Promise<Buffer> {
  const head = Buffer.alloc(Math.min(HEAD_BYTES, content.size - position));
  await content.copyTo(head, position);
  return head;
}

export async function withContent<T>(
  source: { path: string } | { bytes: Uint8Array },
  use: (content: Content) => Promise<T>,
): Promise<T> {
  if ("bytes" in source) return use(contentOf(source.bytes));
  const file = await open(source.path, constants.O_RDONLY | constants.O_NONBLOCK);
  const copyTo: Content["copyTo"] = async (target, position) => {
    for (let done = 0; done < target.length; ) {
      const length = Math.min(target.length - done, MOST_BYTES_READ);
      const { bytesRead } = await file.read(target.subarray(done), 0, length, position + done);
      if (bytesRead === 0) throw new Error("it was cut short while being read");
      done += bytesRead;
    }
  };
  try {
    const stats = await file.stat();
    if (!stats.isFile()) throw new Error("it is not a file");
    return await use({ size: stats.size, copyTo });
  } finally {
    await file.close();
  }
}
