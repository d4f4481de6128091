"""Keeps a Ray cluster of simulated hosts, inside the namespaces that `slice up --sim` has made.

It is run by path, with the cluster's folder as its argument. Two Unix sockets there lead in from
outside: `dashboard`, and `control`, which answers once every host is up.
"""

from __future__ import annotations

import contextlib
import fcntl
import json
import os
import socket
import struct
import sys
import threading
import time
from pathlib import Path
from typing import Any

import ray
from ray.cluster_utils import Cluster

DASHBOARD = ("127.0.0.1", 8265)
SMALLEST_OBJECT_STORE = 80_000_000
SIOCSIFFLAGS = 0x8914
IFF_UP = 1


def listen(path: Path) -> socket.socket:
    server = socket.socket(socket.AF_UNIX)
    server.bind(str(path))
    server.listen(128)
    return server


def copy(source: socket.socket, target: socket.socket) -> None:
    with contextlib.suppress(OSError):
        while data := source.recv(1 << 16):
            target.sendall(data)
    with contextlib.suppress(OSError):
        target.shutdown(socket.SHUT_RDWR)
    source.close()


def relay_dashboard(server: socket.socket) -> None:
    while True:
        outer, _ = server.accept()
        with contextlib.suppress(OSError):
            inner = socket.create_connection(DASHBOARD)
            inner.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            for ends in (outer, inner), (inner, outer):
                threading.Thread(target=copy, args=ends, daemon=True).start()


def start_node(cluster: Cluster, env: dict[str, str], **settings: Any) -> Any:
    # A node takes its identity, and its workers their environment, from this process.
    os.environ.update(env)
    node = cluster.add_node(wait=False, object_store_memory=SMALLEST_OBJECT_STORE, **settings)
    # Its workers take a raylet for alive until it has been collected.
    threading.Thread(target=raylet_of(node).wait, daemon=True).start()
    direct_drivers_to(cluster.head_node)
    return node


def direct_drivers_to(head: Any) -> None:
    """Older Rays attach a driver to the node that wrote this file last, and it dies with that."""
    address = json.dumps({"node_ip_address": head.node_ip_address})
    Path(head.get_session_dir_path(), "node_ip_address.json").write_text(address)


def raylet_of(node: Any) -> Any:
    return node.all_processes["raylet"][0].process


def is_running(node: Any) -> bool:
    return node is not None and raylet_of(node).poll() is None


def start_missing_hosts(cluster: Cluster, hosts: list[Any], nodes: dict[str, Any]) -> None:
    started: set[str] = set()
    while True:
        # Looked at again and again, because a preempted raylet outlives its node for a moment.
        for host in hosts:
            address = host["address"]
            if is_running(nodes.get(address)):
                continue
            if address in started:
                raise RuntimeError("a raylet has ended while the cluster was starting")
            started.add(address)
            resources = {"TPU": host["chips"]}
            nodes[address] = start_node(
                cluster, host["env"], num_cpus=1, resources=resources, node_ip_address=address
            )
        # Ray takes seconds to notice a dead node, and until then lists it beside its successor.
        expected = {node.node_id for node in [cluster.head_node, *nodes.values()]}
        if {node["NodeID"] for node in ray.nodes() if node["Alive"]} == expected:
            return
        time.sleep(0.1)


def main(folder: Path) -> None:
    hosts = json.loads((folder / "hosts.json").read_text())
    with socket.socket() as any_socket:
        fcntl.ioctl(any_socket, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))
    socket.sethostname("localhost")
    control, dashboard = listen(folder / "control"), listen(folder / "dashboard")
    threading.Thread(target=relay_dashboard, args=[dashboard], daemon=True).start()

    cluster = Cluster()
    start_node(
        cluster,
        {},
        num_cpus=0,
        resources={"TPU": 0},
        gcs_server_port=6379,
        include_dashboard=True,
        dashboard_host=DASHBOARD[0],
        dashboard_port=DASHBOARD[1],
    )
    ray.init(address=cluster.address, log_to_driver=False)
    nodes: dict[str, Any] = {}
    while True:
        with control.accept()[0] as caller:
            start_missing_hosts(cluster, hosts, nodes)
            with contextlib.suppress(OSError):
                caller.sendall(b"up")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
