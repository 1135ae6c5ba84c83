"""A build whose plan comes from the index alone: every record is copied, and no source is read."""

from tfbuild.errors import TfbuildError
from tfbuild.model.index import Member
from tfbuild.model.plan import Plan
from tfbuild.ops.build import Build
from tfbuild.plan.planner import plan_reshard
from tfbuild.text import printable


class Reshard(Build):
    def _make_plan(self) -> Plan:
        with self.dataset.blaming_settings():
            plan = plan_reshard(self.dataset.config, self._old.require(), self._old)
        for warning in plan.warnings:
            self._listener.warn(f"{self.dataset.name}: {warning}")
        return plan

    def _material(self, member: Member) -> tuple[str, bytes]:
        raise TfbuildError(
            f"{self.dataset.name}: the shard that holds {printable(member.key)} is missing or damaged, and reshard "
            "only copies. Restore it first, with `doit` or `doit pull`."
        )
