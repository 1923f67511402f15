"""The formats of `hab export`.

A format is a module here, named after it, that sets `FORMAT` to a subclass of `Format`. The first line of the module's
docstring describes it in `hab export --help`.
"""

import importlib
import pkgutil
from types import ModuleType

NAMES = sorted(module.name.replace("_", "-") for module in pkgutil.iter_modules(__path__))


def load(name: str) -> ModuleType:
    return importlib.import_module(f"{__name__}.{name.replace('-', '_')}")


def accepting(flag: str) -> list[str]:
    """The formats that accept a flag. It imports every format."""
    return [name for name in NAMES if flag in load(name).FORMAT.accepted_flags()]
