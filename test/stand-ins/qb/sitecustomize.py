"""With this folder on PYTHONPATH, qb Runtime's extension gets the stand-in's devices as it loads.

The rest of the extension, and all of the package's Python, stay the vendor's.
"""

import sys
from importlib.machinery import ExtensionFileLoader, ModuleSpec, PathFinder
from types import ModuleType
from typing import Any


class Loader(ExtensionFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        sys.modules["real_qb_extension"] = module
        import qb_stand_in

        for name in qb_stand_in.__all__:
            setattr(module, name, getattr(qb_stand_in, name))


class Finder:
    @staticmethod
    def find_spec(name: str, path: Any, target: Any = None) -> "ModuleSpec | None":
        spec = PathFinder.find_spec(name, path) if name == "qbruntime.qbruntime" else None
        if spec:
            spec.loader = Loader(name, spec.origin)
        return spec


sys.meta_path.insert(0, Finder)
