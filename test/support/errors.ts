import { expect } from "vitest";
import { ChipmuxError, type ErrorCode } from "../../src/index.js";

/** Whether it throws or rejects. */
export async function expectError(action: () => unknown, code: ErrorCode, message: RegExp = /./): Promise<void> {
  const error = await (async () => action())().then(
    () => undefined,
    (thrown) => thrown,
  );
  expect(error).toBeInstanceOf(ChipmuxError);
  expect(error).toMatchObject({ code, message: expect.stringMatching(message), fix: expect.stringMatching(/\w/) });
}
