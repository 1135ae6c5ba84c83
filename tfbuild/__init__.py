"""make for TFRecord shards. These names, and `tfbuild.tasks`, are the whole public interface."""

import importlib
from typing import TYPE_CHECKING

from tfbuild.errors import ConfigError, TfbuildError
from tfbuild.version import VERSION

if TYPE_CHECKING:
    from tfbuild.api import build, status, verify
    from tfbuild.engine.build import BuildResult
    from tfbuild.engine.create import create
    from tfbuild.engine.load import load
    from tfbuild.engine.status import Status
    from tfbuild.engine.verify import Verification

__version__ = VERSION
__all__ = [
    "BuildResult",
    "ConfigError",
    "Status",
    "TfbuildError",
    "Verification",
    "build",
    "create",
    "load",
    "status",
    "verify",
]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        """Loaded on first use, so that `tfbuild --help` answers at once."""
        if name not in __all__:
            raise AttributeError(f"module 'tfbuild' has no attribute {name!r}")
        home = f"engine.{name}" if name in ("create", "load") else "api"
        return getattr(importlib.import_module(f"tfbuild.{home}"), name)
