"""make for record shards. These names, `tfbuild.tasks` and `tfbuild.steps`, are the whole public interface."""

import importlib
from typing import TYPE_CHECKING

from tfbuild.errors import ConfigError, TfbuildError
from tfbuild.version import VERSION

if TYPE_CHECKING:
    from tfbuild.api import build, status, verify
    from tfbuild.commands.build import BuildResult
    from tfbuild.commands.drop_ins import create
    from tfbuild.commands.status import Status
    from tfbuild.commands.verify import Verification
    from tfbuild.formats.python.typed_dicts import BoxDict, ExampleDict
    from tfbuild.model.problems import BadExample
    from tfbuild.readers.batches import collate
    from tfbuild.readers.load import load
    from tfbuild.readers.random_access import open_dataset
    from tfbuild.steps import StepExample, StepResult

__version__ = VERSION
__all__ = [
    "BadExample",
    "BoxDict",
    "BuildResult",
    "ConfigError",
    "ExampleDict",
    "Status",
    "StepExample",
    "StepResult",
    "TfbuildError",
    "Verification",
    "build",
    "collate",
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
        homes = {"create": "commands.drop_ins", "load": "readers.load", "open_dataset": "readers.random_access"}
        homes |= {"collate": "readers.batches"}
        homes |= dict.fromkeys(("BoxDict", "ExampleDict"), "formats.python.typed_dicts")
        homes |= dict.fromkeys(("BadExample", "StepExample", "StepResult"), "steps")
        home = homes.get(name, "api")
        return getattr(importlib.import_module(f"tfbuild.{home}"), name)
