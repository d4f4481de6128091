"""Adds up one number from every rank, with its place as JAX itself reads it on TPUs."""

import jax
import numpy as np
from jax._src.clusters.cloud_tpu_cluster import GkeTpuCluster

rank, size = GkeTpuCluster.get_process_id(), GkeTpuCluster.get_process_count()
jax.distributed.initialize(num_processes=size, process_id=rank)
total = jax.pmap(lambda x: jax.lax.psum(x, "ranks"), axis_name="ranks")(np.array([10.0**rank]))
print(f"process {jax.process_index()} of {jax.process_count()}: {int(np.asarray(total)[0])}")
