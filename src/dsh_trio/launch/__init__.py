"""From options to a ready command line and environment.

Synchronous, and free of trio and msgspec, so that any event loop can use it::

    with dsh_trio.launch.prepare(cwd="repo") as launch:
        process = subprocess.Popen(launch.argv, env=launch.env, cwd=launch.cwd, ...)
"""

from ._folders import default_home
from ._options import LaunchOptions, McpServer, Model, Provider, check_options
from ._prepare import Launch, prepare
from ._releases import DEFAULT_VERSION
from ._resolve import Runtime, install_runtime, resolve_runtime

__all__ = [
    "DEFAULT_VERSION",
    "Launch",
    "LaunchOptions",
    "McpServer",
    "Model",
    "Provider",
    "Runtime",
    "check_options",
    "default_home",
    "install_runtime",
    "prepare",
    "resolve_runtime",
]
