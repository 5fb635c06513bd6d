"""From options to a ready command line and environment.

Synchronous, and free of trio and msgspec, so that any event loop can use it::

    with dsh_trio.launch.prepare(cwd="repo") as launch:
        process = subprocess.Popen(launch.argv, env=launch.env, cwd=launch.cwd, ...)
"""

from ._folders import choose_home, default_home
from ._home import saved_keys
from ._options import (
    DEFAULT_MODEL,
    DEFAULT_PROVIDER,
    KEY_VARIABLE,
    LaunchOptions,
    McpServer,
    Model,
    Provider,
    check_options,
)
from ._options import StrPath as StrPath
from ._options import absolute as absolute
from ._prepare import Launch, prepare
from ._prepare import initialize_params as initialize_params
from ._releases import DEFAULT_VERSION
from ._resolve import Runtime, install_runtime, resolve_runtime
from ._routes import is_deepseeks

__all__ = [
    "DEFAULT_MODEL",
    "DEFAULT_PROVIDER",
    "DEFAULT_VERSION",
    "KEY_VARIABLE",
    "Launch",
    "LaunchOptions",
    "McpServer",
    "Model",
    "Provider",
    "Runtime",
    "check_options",
    "choose_home",
    "default_home",
    "install_runtime",
    "is_deepseeks",
    "prepare",
    "resolve_runtime",
    "saved_keys",
]
