import { AsyncLocalStorage } from "node:async_hooks";
import { usageError } from "../../common/errors.js";
import { describe } from "../array/describe.js";

interface Member {
  readonly disposed: boolean;
  dispose(): void;
}

const FIRST_SWEEP = 1024;
const kept = new WeakSet<object>();

class Scope {
  #parent = currentScope();
  #members: Member[] | undefined = [];
  #sweepAt = FIRST_SWEEP;

  /** This scope, or the nearest open one around it. Work that outlives its own scope belongs to that one. */
  get nearestOpen(): Scope | undefined {
    let found: Scope | undefined = this;
    while (found && !found.#members) found = found.#parent;
    return found;
  }

  add(member: Member): void {
    if (!this.#members || this.#members.push(member) < this.#sweepAt) return;
    // A long loop that disposes of its own tensors must not grow the list.
    this.#members = this.#members.filter(({ disposed }) => !disposed);
    this.#sweepAt = FIRST_SWEEP + 2 * this.#members.length;
  }

  close<T>(result?: T): T {
    const members = this.#members;
    if (!members) return result as T;
    const returned = reachableFrom(result);
    this.#members = undefined;
    // Overlapping scopes would otherwise form a chain without end.
    this.#parent = this.nearestOpen;
    openScopes--;
    stopFollowingSoon();
    for (const member of members) {
      if (returned.has(member)) this.#parent?.add(member);
      else if (!kept.has(member)) member.dispose();
    }
    return result as T;
  }
}

const followed = new AsyncLocalStorage<Scope>();
let openScopes = 0;
let isStopDue = false;

function currentScope(): Scope | undefined {
  return openScopes > 0 ? followed.getStore()?.nearestOpen : undefined;
}

/** AsyncLocalStorage slows every promise while it is on. Turning it off is slow too, so that waits for the next turn. */
function stopFollowingSoon(): void {
  if (openScopes > 0 || isStopDue) return;
  isStopDue = true;
  setImmediate(() => {
    isStopDue = false;
    if (openScopes === 0) followed.disable();
  }).unref();
}

export function joinScope(member: Member): void {
  currentScope()?.add(member);
}

export function leaveScopes(member: Member): void {
  kept.add(member);
}

/**
 * Disposes of every tensor that `body` makes, except those that it returns, alone or within other values, and those on
 * which `keep` was called. If `body` returns a promise, the scope lasts until that settles.
 */
export function scope<T>(body: () => T): T {
  if (typeof body !== "function")
    throw usageError(`expected a function, but got ${describe(body)}`, "Write scope(() => …).");
  const own = new Scope();
  const closeAndThrow = (error: unknown): never => {
    own.close();
    throw error;
  };
  openScopes++;
  try {
    // Only its result shows whether a function is asynchronous, so every body is followed.
    const result = followed.run(own, body);
    if (!isThenable(result)) return own.close(result);
    return Promise.resolve(result).then((value) => own.close(value), closeAndThrow) as T;
  } catch (error) {
    return closeAndThrow(error);
  }
}

function isThenable(value: unknown): value is PromiseLike<unknown> {
  return typeof (value as PromiseLike<unknown> | undefined)?.then === "function";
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
