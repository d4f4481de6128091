"""Prints what tpu-info finds."""

import json

from tpu_info import device

chip_type, functions = device.get_local_chips()
chips = {
    chip.cores[0].full_addr: [core.vfio_path for _, core in sorted(chip.cores.items())]
    for chip in device.get_chips()
}
view = {
    "generation": chip_type.value.name,
    "memoryGib": chip_type.value.hbm_gib,
    "chips": chips,
    "owners": device.get_chip_owners(),
}
print(json.dumps(view))
