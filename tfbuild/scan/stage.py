"""The stage between a scan's examples and the plan, where a dataset's steps run. The rest of a build knows no step."""

from collections.abc import Callable, Iterable
from functools import cached_property
from itertools import chain
from typing import TYPE_CHECKING

from tfbuild.dataset import Dataset
from tfbuild.executors.base import Executor
from tfbuild.index.files import IndexFiles
from tfbuild.listener import Listener
from tfbuild.model.index import Member
from tfbuild.store import Store

if TYPE_CHECKING:
    from tfbuild.scan.inputs import Inputs
    from tfbuild.scan.steps import Chain
    from tfbuild.steps.manifests import Steps


class Stage:
    """The stage of a dataset without steps, which passes the examples on as they are."""

    def __init__(
        self,
        dataset: Dataset,
        index: IndexFiles,
        store: Store,
        examples: Callable[[], "Inputs"],
        executor: Executor,
        listener: Listener,
    ) -> None:
        self._dataset, self._index, self._store, self._examples = dataset, index, store, examples
        self._executor, self._listener = executor, listener

    def state(self) -> object:
        """Plain data that changes whenever the same examples could give other inputs."""
        return []

    @cached_property
    def inputs(self) -> "Inputs":
        """What the plan is made from."""
        return self._examples()

    def provide(self, members: Iterable[Member]) -> bool:
        """Gets what these members' records are made from. Returns False if the plan has to be made anew."""
        return True

    def tidy(self, *, was_planned: bool) -> None:
        """Removes the results that the published shards have made needless."""
        if (was_planned or "inputs" in vars(self)) and (results := self._dataset.paths.results).is_dir():
            from tfbuild.steps.results import ResultFolder

            ResultFolder(str(results)).keep_only(self._spare())

    def _spare(self) -> set[str]:
        return set()


class StepStage(Stage):
    """Runs the steps. What only a changed dataset needs is imported late, to keep an idle build quick."""

    def state(self) -> object:
        return self._steps.state()

    @cached_property
    def inputs(self) -> "Inputs":
        if self._store.writable:
            self._chain.complete()
        return self._chain.inputs(self._dataset.paths.state if self._store.writable else None)

    def provide(self, members: Iterable[Member]) -> bool:
        listed = iter(members)
        if (first := next(listed, None)) is None:
            return True
        if not (is_provided := self._chain.provide(chain([first], listed), self.inputs)):
            del self.inputs
        return is_provided

    def _spare(self) -> set[str]:
        return self._chain.spare

    @cached_property
    def _steps(self) -> "Steps":
        from tfbuild.steps.fields import Fields, FieldSettings
        from tfbuild.steps.manifests import Steps

        dataset = self._dataset
        steps = Steps(dataset.folder, Fields(FieldSettings(dataset.spec, dataset.config.images)), self._store)
        steps.load(dataset.config.step, self._index)
        return steps

    @cached_property
    def _chain(self) -> "Chain":
        from tfbuild.scan.steps import Chain

        return Chain(self._dataset, self._steps, self._index, self._examples(), self._executor, self._listener)
