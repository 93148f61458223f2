"""The older name of ``hub.load_state_dict_from_url``."""

import importlib

__all__ = ["load_url"]

# By name, since hub is in a layer above this package.
load_url = importlib.import_module("rushlight.hub").load_state_dict_from_url
