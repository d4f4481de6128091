import { expect, test } from "vitest";
import { expectRefusal, simulate } from "../support/host.js";
import { WatchedHost } from "../support/watched-host.js";

const samplesOf = (page: string) => page.split("\n").filter((line) => line.startsWith("chipmux_"));

test("serve follows the devices, the leases and the queue, and leaves out what is unknown", async () => {
  const host = new WatchedHost("v5e-4");
  const server = host.start("serve --port 0", [], { env: { _: "/usr/bin/nohup" } });
  const [url] = await server.shows(/http:\/\/127\.0\.0\.1:\d+\/metrics/);
  server.child.kill("SIGHUP");
  const scrape = async () => samplesOf(await (await fetch(url)).text());
  expect(await scrape()).toEqual(expect.arrayContaining(["chipmux_leases 0", "chipmux_queue_length 0"]));

  await host.serve({ memory: { 0: 1024 }, duty: { 0: 50 } }, "--devices tpu:1 --note secret");
  await host.occupy("--devices tpu:2");
  await host.enqueue("--chips 4");
  await expect
    .poll(scrape)
    .toEqual(
      expect.arrayContaining([
        'chipmux_device_state{device="tpu:1",kind="tpu",state="leased"} 1',
        'chipmux_device_state{device="tpu:1",kind="tpu",state="free"} 0',
        'chipmux_device_memory_used_bytes{device="tpu:1",kind="tpu"} 1024',
        'chipmux_device_utilization_ratio{device="tpu:1",kind="tpu"} 0.5',
        "chipmux_leases 2",
        expect.stringMatching(
          /^chipmux_lease_device_info\{id="\w+",kind="tpu",user=".+",type="job",device="tpu:2"\} 1$/,
        ),
        expect.stringMatching(/^chipmux_queue_requested_devices\{.*\} 4$/),
      ]),
    );
  expect((await scrape()).join("\n")).not.toMatch(/secret|train|(ratio|used_bytes)\{device="tpu:[023]"/);

  expect((await fetch(url)).headers.get("content-type")).toContain("version=0.0.4");
  expect((await fetch(new URL("/other", url))).status).toBe(404);
  expect((await fetch(url, { method: "POST" })).status).toBe(405);
  expectRefusal(await host.chipmux(`serve --port ${new URL(url).port}`), 1, /the port is in use/);
  server.child.kill("SIGTERM");
  expect((await server.done).code).toBe(0);
});

test("serve --once prints the metrics of one kind", async () => {
  const samples = samplesOf((await simulate("mixed").chipmux("serve --once --kind ve")).stdout);
  expect(samples).toContainEqual(expect.stringMatching(/^chipmux_device_power_watts\{device="ve:0",kind="ve"\} \d/));
  expect(samples.join()).not.toContain("tpu");
});

test.each([
  ["serve --port 70000", /there is no port 70000/],
  ["serve --port 0 --kind gpu", /"gpu" is not a kind/],
  ["top --interval 1ms", /too short/],
])("%s is refused", async (args, message) => {
  expectRefusal(await simulate("v5e-4").chipmux(args), 2, message);
});
