import { expect, test } from "vitest";
import { expectRefusal, simulate } from "../support/host.js";

/** Runs each line as a shell would, and gives the fix of its error. */
async function fixesFor(lines: string[], host = simulate("v6e-8")): Promise<string[]> {
  host.write("train.py", "");
  host.write("tool", "", 0o755);
  host.tree.file("/run/bin/python", "", 0o755);
  const script = lines.map((line) => `chipmux ${line} 2>&1 | tail -n +2`).join("\n");
  const { stdout } = await host.spawn(["sh", "-c", script]).finish();
  return stdout.trim().split(/\n +/);
}

test("another tool's command line is answered with chipmux's", async () => {
  const corrections = {
    "run --gpus 2 -- python train.py --gpus 2": "run --chips 2 -- python train.py --gpus 2",
    "srun --gres=gpu:a100:2 -t 1:30:00 -J 'my job' --mem 8G true": "run --chips 2 --timeout 1h30m --name 'my job' true",
    "sbatch --dependency=afterok:a:b --time=2-12 train.py":
      "run --detach --after a,b --timeout 2d12h -- python train.py",
    "run -d afterok:a -G2 true": "run --after a --chips 2 true",
    "run --gpus device=0,1 -it true": "run --devices cuda:0,1 true",
    "sbatch --wrap 'sleep 1' --time 10 --gres gpu:2": "run --detach --timeout 10m --chips 2 -- bash -c 'sleep 1'",
    "run --time 0 true": "run true",
    "hold --time 90": "hold --for 90m",
    "extend abc 2h": "extend abc --for 2h",
    "run --kind=GPU --name gpu:0 -- echo gpu:0": "run --kind cuda --name gpu:0 -- echo gpu:0",
    "run -k nvidia:0 true": "run --devices cuda:0 true",
    "ls npu": "ls --kind mblt",
    "run -- FOO=1 true": "run -- env FOO=1 true",
    "run 'sleep 1'": "run -- sleep 1",
    "run 'sleep 1 > log'": "run -- bash -c 'sleep 1 > log'",
    "run tool": "run -- ./tool",
    "slice run -- FOO=1 true": "slice run --env FOO=1 -- true",
    ps: "queue",
    "ps -a": "jobs --limit all",
    "kill -9 abc": "cancel --grace 0 abc",
    "kill tpu:0": "free tpu:0",
    "slice kill": "slice stop",
    "--chips 2 run true": "run --chips 2 true",
    "sleep 1": "run -- sleep 1",
    "rnu -chips 2 --detatch true": "run --chips 2 --detach true",
  };
  const fixes = await fixesFor(Object.keys(corrections));
  expect(fixes.map((fix) => fix.split("Try: chipmux ")[1])).toEqual(Object.values(corrections));
});

test("a habit with no counterpart gets advice that suits the command", async () => {
  const advice = {
    "run --nproc_per_node=4 train.py": /^chipmux starts a command once.*torchrun/,
    "run --dependency afterany:a true": /chipmux wait ID/,
    "run -k cpu --cpus-per-task 8 true": /--kind cpu --chips N\.$/,
    "slice rm my-tpu": /^(?!.*slice run --)/,
    "slice run --gpus 8 -- true": /^A run takes whole slices/,
    "container -e A=1 -- docker run image": /^The engine's own options/,
    "compile net.mlir --time 2h": /^See `chipmux compile --help`/,
    "run --gpus 2 --frob true": /`chipmux run --chips 2 --frob true`, but run has no option --frob\.$/,
  };
  expect(await fixesFor(Object.keys(advice))).toEqual(Object.values(advice).map((text) => expect.stringMatching(text)));
});

test("a corrected line does what was meant, and its text stays text", async () => {
  const host = simulate("v6e-8");
  const [fix = ""] = await fixesFor(["run --gpus 2 -e 'A=$(id) b' 'B=1 printenv A B CHIPMUX_DEVICES'"], host);
  const { stdout } = await host.spawn(["sh", "-c", fix.split("Try: ")[1] as string]).finish();
  expect(stdout).toMatch(/^\$\(id\) b\n1\ntpu:\d,tpu:\d\n$/);
});

test("a slip is refused at once, even behind another job", async () => {
  const host = simulate("v5e-1");
  const first = await host.detach("", ["sleep", "100"]);
  host.write("train.py", "");
  host.tree.file("/run/bin/python", "", 0o755);
  for (const command of [["FOO=1", "true"], ["python src/train.py"], ["train.py"], ["cd", "src"]])
    expectRefusal(await host.chipmux(`run --after ${first}`, command), 127, /command not found/);
  expect(await host.jobs()).toHaveLength(1);
  // The earlier job may yet build this one.
  await host.detach(`--after ${first}`, ["my build/train"]);
});
