"""The `reshard` verb: divides the indexed records among new shards, as a first build would."""

from contextlib import closing

from tfbuild.commands.build import Build, BuildResult
from tfbuild.errors import TfbuildError
from tfbuild.executors import create_executor
from tfbuild.kinds.schema import with_extensions_found
from tfbuild.listener import Listener
from tfbuild.model.index import Member
from tfbuild.model.plan import Found, Plan
from tfbuild.plan.planner import plan_reshard
from tfbuild.repo import Selection
from tfbuild.text import printable


def reshard(selection: Selection, listener: Listener, *, threads: int | None = None) -> list[BuildResult]:
    with closing(create_executor(threads)) as executor:
        return [_Reshard(dataset, executor, listener).run() for dataset in selection.load()]


class _Reshard(Build):
    """A build whose plan comes from the index alone: every record is copied, and no source is read."""

    def _make_plan(self) -> Plan:
        dataset, old = self.dataset, self._old.require()
        features = with_extensions_found(old, dataset.paths.output, dataset.config.shards.format)
        with dataset.naming_settings_file():
            return plan_reshard(dataset.config, old, self._old, features)

    def _find_inputs(self, members: list[Member]) -> list[Found]:
        raise TfbuildError(
            f"{self.dataset.name}: the shard that holds {printable(members[0].key)} is missing or damaged, and reshard "
            "only copies. Restore it first, with `doit` or `doit pull`."
        )
