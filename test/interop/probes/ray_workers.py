"""Starts Ray on this job's four chips. Prints the variables of its workers, by their size."""

import json
import os
import time

import ray


@ray.remote(num_cpus=0)
class Worker:
    def variables(self) -> dict[str, str]:
        import sitecustomize

        return {**os.environ, "torchProcesses": str(sitecustomize.Launcher("torch_xla").size())}


ray.init(num_cpus=0, include_dashboard=False, object_store_memory=80_000_000)
for chips in 1, 2:
    workers = [Worker.options(resources={"TPU": chips}).remote() for _ in range(4 // chips)]
    print(json.dumps(ray.get([worker.variables.remote() for worker in workers])), flush=True)
    for worker in workers:
        ray.kill(worker)
    while ray.available_resources().get("TPU") != 4:
        time.sleep(0.1)
