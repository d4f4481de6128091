"""Prints what Mobilint's monitoring library finds."""

import json

import mbltml

ARIES = mbltml.MBLTML_TARGET_DEVICE_ARIES_RB


def describe(number: int) -> dict[str, object]:
    processes = mbltml.mbltmlGetProcessInfos(ARIES, number)
    return {
        "node": mbltml.mbltmlGetNodeName(ARIES, number),
        "memoryTotalBytes": mbltml.mbltmlGetMemoryTotal(ARIES, number),
        "memoryUsedBytes": mbltml.mbltmlGetMemoryUsage(ARIES, number),
        "temperatureCelsius": mbltml.mbltmlGetTemperature(ARIES, number),
        "powerWatts": mbltml.mbltmlGetTotalPower(ARIES, number),
        "utilization": mbltml.mbltmlGetTotalUtilization(ARIES, number) / 100,
        "working": [process.pid for process in processes if process.npu_memory_usage > 0],
    }


mbltml.mbltmlInit()
print(json.dumps([describe(n) for n in range(mbltml.mbltmlGetTargetDeviceCount(ARIES))]))
