"""What the scan knows of a step. `scan/steps.py` runs the steps, and keeps their results."""

from abc import ABC, abstractmethod
from collections.abc import Iterator

from tfbuild.executors.base import Executor
from tfbuild.model.plan import Found


class Step(ABC):
    """Its work is `run`, whose result is kept for as long as `manifest` and `reads` give the same."""

    @abstractmethod
    def manifest(self) -> dict[str, str]:
        """Returns a hash of each thing that decides the results, besides the examples, by its name in messages."""

    @abstractmethod
    def reads(self, example: Found) -> str:
        """Returns a hash of what `run` reads of the example."""

    @abstractmethod
    def run(self, examples: list[Found], executor: Executor) -> Iterator[bytes]:
        """Yields a result for each example, in order."""

    @abstractmethod
    def parts(self, example: Found, result: bytes) -> list[Found]:
        """Returns what takes the example's place. This runs in later builds too, so it must be quick.

        Each part needs a key of its own. Parts that keep the example's `hash` share its split, as copies do.
        """
