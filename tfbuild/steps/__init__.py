"""Steps: a user's own functions between the sources and the shards. These names are for those who write one."""

from tfbuild.model.problems import BadExample
from tfbuild.steps.tiles import tile
from tfbuild.steps.typed_dicts import StepExample, StepResult

__all__ = ["BadExample", "StepExample", "StepResult", "tile"]
