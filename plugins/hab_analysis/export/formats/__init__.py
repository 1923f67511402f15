"""The formats of `hab export`. Each is a module here that sets `FORMAT` to its subclass of `base.Format`."""

import pkgutil

NAMES = sorted(module.name.replace("_", "-") for module in pkgutil.iter_modules(__path__) if module.name != "base")
