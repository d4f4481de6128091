"""Holds every chip and serves made-up metrics, with gRPC's own server and tpu-info's definitions.

The arguments are how many rows of memory and of duty cycle to give.
"""

import glob
import os
import sys
from concurrent.futures import ThreadPoolExecutor

import grpc
from tpu_info.proto import tpu_metric_service_pb2 as messages
from tpu_info.proto import tpu_metric_service_pb2_grpc as services

# As on a later host of a slice: not from 0, with gaps, and past one digit.
DEVICE_IDS = [8, 9, 12, 13, 16, 17, 20, 21]
MEMORY_IDS, DUTY_IDS = (DEVICE_IDS[: int(count)] for count in sys.argv[1:])

GAUGES = {
    "tpu.runtime.hbm.memory.total.bytes": {n: {"as_int": 2**35} for n in MEMORY_IDS},
    "tpu.runtime.hbm.memory.usage.bytes": {n: {"as_int": (n - 8) * 2**29} for n in MEMORY_IDS},
    "tpu.runtime.tensorcore.dutycycle.percent": {n: {"as_double": (n - 8) * 7.5} for n in DUTY_IDS},
}


class Service(services.RuntimeMetricServiceServicer):
    def GetRuntimeMetric(
        self, request: messages.MetricRequest, context: grpc.ServicerContext
    ) -> messages.MetricResponse:
        rows = [
            {
                "attribute": {"key": "device-id", "value": {"int_attr": device}},
                "timestamp": {"seconds": 1_800_000_000},
                "gauge": gauge,
            }
            for device, gauge in reversed(GAUGES[request.metric_name].items())
        ]
        return messages.MetricResponse(metric={"name": request.metric_name, "metrics": rows})


nodes = [
    os.open(node, os.O_RDONLY)
    for node in glob.glob("/dev/vfio/[0-9]*") + glob.glob("/dev/accel[0-9]*")
]
server = grpc.server(ThreadPoolExecutor())
services.add_RuntimeMetricServiceServicer_to_server(Service(), server)
server.add_insecure_port("localhost:" + os.environ["TPU_RUNTIME_METRICS_PORTS"].split(",")[0])
server.start()
print("serving", flush=True)
server.wait_for_termination()
