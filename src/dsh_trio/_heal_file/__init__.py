"""Heal rules in YAML: a file of their own, or a row in the runtime's patch files."""

from ._config import PACKAGE, Config, ConfigError, Source, read_config
from ._follow import RuleFile, read_heal_rules
from ._yaml import load_yaml

__all__ = [
    "PACKAGE",
    "Config",
    "ConfigError",
    "RuleFile",
    "Source",
    "load_yaml",
    "read_config",
    "read_heal_rules",
]
