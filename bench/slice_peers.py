"""Runs a shell command on each host of a v4-16, with the launcher that is named."""

import subprocess
import sys

import ray

launcher, command = sys.argv[1:]


def rank() -> None:
    subprocess.run(command, shell=True, check=True)


ray.init()
if launcher == "ray-tpu":
    import ray_tpu

    ray.get(ray_tpu.remote(topology={"v4-16": 1})(rank)())
else:
    from ray.util.tpu import run_on_slice

    ray.get(run_on_slice(ray.remote(rank), topology="2x2x2", accelerator_version="v4"))
