"""Prints what the doctor needs to know about this interpreter. It imports no installed package."""

import json
import os
import sys

system = os.uname()
version = ".".join(str(part) for part in sys.version_info[:3])
name = sys.implementation.name
description = {
    "prefix": sys.prefix,
    # The first is this script's own folder.
    "folders": [
        folder for folder in sys.path if folder != os.path.dirname(os.path.realpath(__file__))
    ],
    "markers": {
        "os_name": os.name,
        "sys_platform": sys.platform,
        "platform_system": system.sysname,
        "platform_machine": system.machine,
        "platform_release": system.release,
        "platform_python_implementation": {"cpython": "CPython", "pypy": "PyPy"}.get(name, name),
        "implementation_name": name,
        "implementation_version": version,
        "python_version": version.rsplit(".", 1)[0],
        "python_full_version": version,
    },
}
print("\nchipmux:" + json.dumps(description))
