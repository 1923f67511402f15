"""For agents that run in the sandbox: npm and PyPI packages as `hab.Toolkit`s, and a harness that runs a command."""

from hab_toolkits.command_harness import CommandHarness
from hab_toolkits.packages import npm_toolkit, pip_install, pip_toolkit

__all__ = ["CommandHarness", "npm_toolkit", "pip_install", "pip_toolkit"]
