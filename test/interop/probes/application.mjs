// An application that uses every part of chipmux that has a file of its own: programs, workers, Python and native code.
// It expects a simulated v6e-8, with double.onnx in the working directory.
import { Accelerator, ChipmuxError, diagnose, grad, jit, lease, listDevices, Model, run } from "chipmux";
import * as nn from "chipmux/nn";

async function share() {
  const { devices, warnings } = await listDevices();
  const held = await lease({ chips: 2 });
  const findHook = ["python3", "-c", "import sitecustomize; print(sitecustomize.__file__)"];
  const job = await run(findHook, { chips: 4, capture: true });
  await held.release();
  const refusal = await lease({ chips: 99 }).catch((error) => error instanceof ChipmuxError && error.code);
  return { devices: devices.length, warnings, leased: held.devices, hook: job.stdout.trim(), refusal };
}

async function compute() {
  const device = new Accelerator("cpu:0");
  const model = await Model.load("double.onnx");
  await model.launch(device);
  const [x, y] = [0, 1].map(() => device.allocatePinnedMemory([4], "float32"));
  x.data.set([1, 2, 3, 4]);
  await model.inferPinnedMemory([x], [y]);
  const loss = (input, weights) => nn.linear(input, weights).add(1);
  const [input, weights] = [device.tensor(y), device.tensor(x)];
  const results = { loss: jit(loss)(input, weights).item(), gradient: grad(loss)(input, weights).tolist() };
  model.dispose();
  device.dispose();
  return results;
}

export async function useChipmux() {
  const { checks } = await diagnose({ only: ["env.python"] });
  return { ...(await share()), ...(await compute()), python: checks[0].status };
}
