import { messageOf } from "../common/errors.js";
import { JobRecorder } from "../history/job-recorder.js";
import { Machine } from "../host/machine.js";
import { FOLLOWER_FD, type FollowerBrief, updateHistory } from "./history.js";
import { Channel } from "./ray/channel.js";
import { RayClient } from "./ray/client.js";

// Keeps a detached run's entry in the history up to date. The run does not depend on it.

const { estate, address }: FollowerBrief = JSON.parse(process.env.FOLLOWER_BRIEF ?? "");
const recorder = JobRecorder.inherit(new Machine(), FOLLOWER_FD, estate);
try {
  const client = await RayClient.connect({ address });
  for await (const record of new Channel(client, recorder.id).records()) updateHistory(recorder, record, true);
} catch (error) {
  recorder.finish({ error: messageOf(error) });
}
