import { AsyncLocalStorage } from "node:async_hooks";
import { isAsyncFunction, isPromise } from "node:util/types";
import { usageError } from "../../common/errors.js";
import { describe } from "../describe.js";

interface Member {
  readonly disposed: boolean;
  dispose(): void;
}

const FIRST_SWEEP = 1024;
const kept = new WeakSet<object>();

class Scope {
  readonly #parent = currentScope();
  #members: Member[] | undefined = [];
  #sweepAt = FIRST_SWEEP;

  add(member: Member): void {
    // Work that an async function has left running belongs to no scope once that has ended.
    if (!this.#members || this.#members.push(member) < this.#sweepAt) return;
    // A long loop that disposes of its own tensors must not grow the list.
    this.#members = this.#members.filter(({ disposed }) => !disposed);
    this.#sweepAt = FIRST_SWEEP + 2 * this.#members.length;
  }

  close<T>(result?: T): T {
    const members = this.#members ?? [];
    const returned = reachableFrom(result);
    this.#members = undefined;
    for (const member of members) {
      if (returned.has(member)) this.#parent?.add(member);
      else if (!kept.has(member)) member.dispose();
    }
    return result as T;
  }
}

let synchronous: Scope | undefined;
// Following awaits slows every promise in the process, so it is on only while an async scope is open.
const followed = new AsyncLocalStorage<Scope>();
let asyncScopes = 0;

function currentScope(): Scope | undefined {
  return synchronous ?? (asyncScopes > 0 ? followed.getStore() : undefined);
}

export function joinScope(member: Member): void {
  currentScope()?.add(member);
}

export function leaveScopes(member: Member): void {
  kept.add(member);
}

/**
 * Disposes of every tensor that `body` makes, except those that it returns, alone or within other values, and those on
 * which `keep` was called. `body` may be an async function.
 */
export function scope<T>(body: () => T): T {
  if (typeof body !== "function")
    throw usageError(`expected a function, but got ${describe(body)}`, "Write scope(() => …).");
  const own = new Scope();
  const outer = synchronous;
  const isAsync = isAsyncFunction(body);
  let result: T;
  try {
    synchronous = isAsync ? undefined : own;
    result = isAsync ? (followAwaits(own, body as () => Promise<unknown>) as T) : body();
  } catch (error) {
    own.close();
    throw error;
  } finally {
    synchronous = outer;
  }
  if (!isPromise(result)) return own.close(result);
  const closeAndThrow = (error: unknown) => {
    own.close();
    throw error;
  };
  return result.then((value) => own.close(value), closeAndThrow) as T;
}

async function followAwaits(own: Scope, body: () => Promise<unknown>): Promise<unknown> {
  asyncScopes++;
  try {
    return await followed.run(own, body);
  } finally {
    if (--asyncScopes === 0) followed.disable();
  }
}

/** Every object that `root` leads to through lists, maps, sets and public fields. */
function reachableFrom(root: unknown): Set<unknown> {
  const found = new Set([root]);
  for (const value of found) {
    if (typeof value !== "object" || value === null || ArrayBuffer.isView(value)) continue;
    const children = value instanceof Map || value instanceof Set ? value.values() : Object.values(value);
    for (const child of children) if (typeof child === "object") found.add(child);
  }
  return found;
}
