"""Scans and plans. `build`, `status` and `verify` all start here, so they cannot disagree."""

import re
from collections import defaultdict
from collections.abc import Mapping
from functools import cached_property

from msgspec.structs import replace

from tfbuild.dataset import Dataset
from tfbuild.errors import TfbuildError
from tfbuild.executors.threads import Executor
from tfbuild.hashing import digest
from tfbuild.index.files import IndexFiles
from tfbuild.listener import Listener
from tfbuild.model.index import FeatureSpec, Index, Member
from tfbuild.model.plan import Plan, PlannedShard, ScanResult
from tfbuild.scan.cache import Cache
from tfbuild.scan.members import BadInput, MemberBuilder
from tfbuild.scan.scanner import Scanner
from tfbuild.text import counted, printable, shown

_SETTING_ADVICE = re.compile(r"(?:(?:,? or|;) set|\. (?:If [^.]*, s|S)et) (?:\[\w+\] |\w+ = |the source).*")


class BuildPlanner:
    def __init__(
        self, dataset: Dataset, files: IndexFiles, cache: Cache, executor: Executor, listener: Listener
    ) -> None:
        self._dataset, self._files, self._cache = dataset, files, cache
        dataset.index_files = files
        with dataset.blaming_settings():
            self._blank = dataset.blank_index()
            self.old = files.index or self._blank
            self._scan = scan = Scanner(dataset, cache, executor, listener)
            scan.run(digest(files.data) if files.data else "", self._known_good)
            narrow = scan.agreed and not scan.retexted and (cache.summary.differences_suffice or not scan.touched)
            self._builder = scan.differences() if narrow else self._everything
            if cache.summary.agrees_with == "":
                cache.save()  # a build that fails from here on need not check the good images again
            self.plan = _unchanged(self.old) if narrow and not scan.touched else self._plan(self._builder.scanned)
        self.bad = self._builder.bad + [BadInput.of(each, self.plan.index) for each in self.plan.refused]
        self.warnings = [*self._builder.scanned.declared.warnings, *self._builder.warnings(), *self.plan.warnings]
        if dataset.paths.is_drop_in:
            self.warnings = list(map(without_settings, self.warnings))
            self.bad = [replace(each, reason=without_settings(each.reason)) for each in self.bad]

    def _known_good(self) -> Mapping[str, str]:
        old, now = self.old, self._blank
        if old.spec_hash != now.spec_hash or (old.settings.check, now.settings.check) == ("header", "decode"):
            return {}
        return {member.key: member.hash for slot, _ in old.shards() for member in self._files.members(slot)}

    @cached_property
    def _everything(self) -> MemberBuilder:
        return self._scan.everything()

    def _plan(self, scanned: ScanResult) -> Plan:
        from tfbuild.plan.planner import plan_build

        dataset, old = self._dataset, self.old
        # A feature that was once present, or a list, stays so: only the differences may be at hand.
        seen = [scanned.declared.features, old.features if old.spec_hash == self._blank.spec_hash else {}]
        scanned.declared.features = {
            feature.key: FeatureSpec(feature.type, feature.many or any(spec.many for spec in specs))
            for feature in dataset.layout.features
            if (specs := [each[feature.key] for each in seen if feature.key in each]) or not feature.optional
        }
        blank = replace(self._blank, codecs=old.codecs)
        numbered = dataset.layout.derives("@source_id")
        return plan_build(dataset.config, blank, old, self._files, scanned, numbered, dataset.reshard_all)

    def material(self, member: Member) -> tuple[str, bytes]:
        """The root and the packed material of a member that has to be encoded."""
        found = self._builder.scanned.found[member.source].get(member.key)
        found = found or self._everything.scanned.found[member.source].get(member.key)
        if found is None or (found.member.hash, found.member.annotation) != (member.hash, member.annotation):
            raise TfbuildError(f"{printable(member.key)} changed during the build. Run it again.")
        return found.root, found.packed

    @property
    def converts(self) -> bool:
        """Whether an image that this build may encode goes through Pillow."""
        builder: MemberBuilder = vars(self).get("_everything", self._builder)
        return builder.converts

    def blocking(self) -> list[BadInput]:
        """The bad inputs that stop a build."""
        return [each for each in self.bad if each.fatal or self._dataset.config.on_error == "fail"]

    def blockers(self) -> list[str]:
        """Why nothing can be published: one message for all the bad inputs, and one for each empty source."""
        dataset = self._dataset
        empty = [source for source in dataset.sources if source.title not in self.plan.index.sources]
        messages = []
        if bad := self.blocking():
            can_skip = not any(each.fatal for each in bad) and not dataset.paths.is_drop_in
            remedy = '\nFix them, or set on_error = "skip" at the top of dataset.toml to leave them out.' * can_skip
            return [f"{dataset.name} has {counted(len(bad), 'bad input')}:\n{list_bad(bad)}{remedy}"]
        for source in empty:
            cause = f"only bad inputs:\n{list_bad(self.bad[:10])}" if self.bad else "no examples."
            hints = "".join(f"\n{warning}." for warning in self._builder.scanned.declared.warnings)
            messages.append(
                f'{shown(dataset.folder / source.path)}: the source "{source.title}" has {cause}{hints}\n'
                "An empty source is taken for a mistake. Check its path and filters, and that its disk is mounted."
            )
        return messages

    def note_agreement(self, index_data: bytes) -> None:
        """The cache now matches this published index."""
        summary, shards = self._cache.summary, self._dataset.config.shards
        if summary.agrees_with == "":
            # Otherwise the next plan depends on examples that did not change.
            summary.differences_suffice = shards.shuffle and not (
                self._dataset.reshard_all or self.plan.refused or self.plan.deferred
            )
        summary.agrees_with = digest(index_data)
        self._cache.save()


def without_settings(message: str) -> str:
    """For the commands that have no `dataset.toml`: the message without its closing advice to set something there."""
    return _SETTING_ADVICE.sub("", message)


def _unchanged(index: Index) -> Plan:
    return Plan(index, [PlannedShard(slot, slot, None) for slot, _ in index.shards()])


def list_bad(bad: list[BadInput]) -> str:
    """Every input, with a reason that several share said once."""
    by_reason: dict[str, list[str]] = defaultdict(list)
    for each in bad:
        by_reason[printable(each.reason).rstrip(".")].append(each.location)
    lines = []
    for reason, locations in by_reason.items():
        if len(locations) < 3:
            lines += [f"  {location}: {reason}." for location in locations]
        else:
            lines += [f"  each of these {len(locations):,}: {reason}.", *(f"    {location}" for location in locations)]
    return "\n".join(lines)
