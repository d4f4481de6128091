import { Socket } from "node:net";
import { createInterface } from "node:readline";
import { pathToFileURL } from "node:url";
import { messageOf } from "../../common/errors.js";
import type { Task } from "../protocol.js";
import { packValue, unpackValue } from "../values.js";
import { CALLS_FD } from "./guarded.js";
import type { Reply } from "./rank.js";

// A rank that calls users' functions. It lives from call to call, and so do their modules.

async function call({ module, name, args }: Extract<Task, { type: "function" }>): Promise<Reply> {
  try {
    const exported = (await import(pathToFileURL(module).href))[name];
    if (typeof exported !== "function") return { thrown: `found no function "${name}" among the exports of ${module}` };
    return { value: packValue(await exported(...(unpackValue(args) as unknown[]))) };
  } catch (error) {
    console.error(error);
    return { thrown: `threw: ${messageOf(error)}` };
  }
}

const calls = new Socket({ fd: CALLS_FD });
for await (const line of createInterface(calls)) calls.write(`${JSON.stringify(await call(JSON.parse(line)))}\n`);
