"""make for TFRecord shards. These names, and `tfbuild.tasks`, are the whole public interface."""

import importlib
from typing import TYPE_CHECKING

from tfbuild.errors import ConfigError, TfbuildError
from tfbuild.version import VERSION

if TYPE_CHECKING:
    from tfbuild.api import build, status, verify
    from tfbuild.compat.create import create
    from tfbuild.ops.build_summary import BuildResult
    from tfbuild.ops.status import Status
    from tfbuild.ops.verify import Verification
    from tfbuild.readers.load import load
    from tfbuild.readers.random_access import open_dataset
    from tfbuild.sources.python.typed_dicts import BoxDict, ExampleDict

__version__ = VERSION
__all__ = [
    "BoxDict",
    "BuildResult",
    "ConfigError",
    "ExampleDict",
    "Status",
    "TfbuildError",
    "Verification",
    "build",
    "create",
    "load",
    "open_dataset",
    "status",
    "verify",
]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        """Imports a public name on first use, so that `tfbuild --help` answers at once."""
        if name not in __all__:
            raise AttributeError(f"module 'tfbuild' has no attribute {name!r}")
        homes = {"create": "compat.create", "load": "readers.load", "open_dataset": "readers.random_access"}
        homes |= dict.fromkeys(("BoxDict", "ExampleDict"), "sources.python.typed_dicts")
        home = homes.get(name, "api")
        return getattr(importlib.import_module(f"tfbuild.{home}"), name)
