#!/usr/bin/env node
// Starts the bundle that lies beside it from V8's code cache, since compiling it would add half to the cost of every
// command. Node 22 can do this by itself; Node 20 cannot. Under another Node it is simply compiled.
const { existsSync, readFileSync } = require("node:fs");
const { Script } = require("node:vm");

const program = __filename.replace(/\.cjs$/, "");
// A command that has to start quickly has a smaller bundle of its own.
const command = process.argv[2] || "ls";
const quick = `${program}.${command}.bundle`;
const bundle = /^\w+$/.test(command) && existsSync(quick) ? quick : `${program}.bundle`;
const cache = `${bundle}.${process.version}-${process.arch}.cache`;
const script = new Script(readFileSync(bundle, "latin1"), {
  filename: bundle,
  cachedData: existsSync(cache) ? readFileSync(cache) : undefined,
});
script.runInThisContext()(require, __filename, __dirname, (/** @type {string} */ specifier) => import(specifier));
