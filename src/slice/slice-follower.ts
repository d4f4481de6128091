import { messageOf } from "../common/errors.js";
import { JobRecord } from "../history/job-record.js";
import { Machine } from "../host/machine.js";
import { Channel } from "./ray/channel.js";
import { RayClient } from "./ray/client.js";
import { FOLLOWER_FD, type FollowerBrief, noteNews } from "./run-record.js";

// Keeps a detached run's record. The run does not depend on it.

const { estate, address }: FollowerBrief = JSON.parse(process.env.FOLLOWER_BRIEF ?? "");
const record = JobRecord.inherit(new Machine(), FOLLOWER_FD, estate);
try {
  const client = await RayClient.connect({ address });
  for await (const news of new Channel(client, record.id).records()) noteNews(record, news);
} catch (error) {
  record.finish({ error: messageOf(error) });
}
