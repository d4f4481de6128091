import { test } from "vitest";
import { Accelerator } from "../../src/index.js";
import { PRIMITIVES } from "../support/primitives.js";
import { expectFailuresInRegions, expectPrimitive } from "../support/run-primitives.js";

const device = new Accelerator("cpu:0");

test.each(Object.keys(PRIMITIVES))("%s gives what its definition says", (name) => expectPrimitive(device, name, 6));

test("a branch or a loop passes on a failure within it", () => expectFailuresInRegions(device));
