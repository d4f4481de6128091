// Compiling and running each have a blocking form and one that leaves the event loop free. A generator spells out the
// sequence once, and yields wherever the two differ.

export interface Step<T> {
  now(): T;
  later(): Promise<T>;
}

export type Steps<T> = Generator<Step<unknown>, T, unknown>;

export function* step<T>(now: () => T, later: () => Promise<T>): Steps<T> {
  return (yield { now, later }) as T;
}

export function runNow<T>(steps: Steps<T>): T {
  for (let next = steps.next(); ; ) {
    if (next.done) return next.value;
    let result: unknown;
    try {
      result = next.value.now();
    } catch (error) {
      next = steps.throw(error);
      continue;
    }
    next = steps.next(result);
  }
}

export async function runLater<T>(steps: Steps<T>): Promise<T> {
  let next = steps.next();
  while (!next.done) {
    next = await next.value.later().then(
      (result) => steps.next(result),
      (error) => steps.throw(error),
    );
  }
  return next.value;
}

/** Both forms of a call, from its steps. */
export function inBothForms<Args extends unknown[], T>(steps: (...args: Args) => Steps<T>) {
  return { runSync: (...args: Args) => runNow(steps(...args)), run: (...args: Args) => runLater(steps(...args)) };
}

/** The reverse of `inBothForms`: one step that calls an executable, or anything else that has both forms. */
export function running<Inputs, Options, T>(
  runner: { runSync(inputs: Inputs, options: Options): T; run(inputs: Inputs, options: Options): Promise<T> },
  inputs: Inputs,
  options: Options,
): Steps<T> {
  return step(
    () => runner.runSync(inputs, options),
    () => runner.run(inputs, options),
  );
}
