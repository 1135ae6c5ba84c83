"""Turns the old index and a scan's result into a plan: the new index, and the members of each shard that changes."""

from array import array
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import partial

from msgspec import Struct
from msgspec.structs import replace

from tfbuild.dataset import Dataset
from tfbuild.errors import ConfigError
from tfbuild.index import upgrade
from tfbuild.index.files import IndexFiles
from tfbuild.kinds.layouts import check_container
from tfbuild.kinds.schema import with_extensions_settled
from tfbuild.model.index import FROZEN, Decision, FeatureSpec, Index, IndexedMember, Label, Member, Removed
from tfbuild.model.plan import Plan
from tfbuild.model.problems import BadInput, Problem, Reason
from tfbuild.model.settings import Config
from tfbuild.plan import side_lists
from tfbuild.plan.assignment import MemberView, ShardAssignment
from tfbuild.plan.changes import Changes, Incoming, as_removed, find_changes, find_dirty, same_example, same_image
from tfbuild.plan.comparison import Change, MemberInSplit, compare_members, frozen_notes
from tfbuild.plan.labels import ClassNumbering
from tfbuild.plan.leaks import (
    describe_chains,
    long_chains,
    starved_split,
    still_left_out,
    swallowed_classes,
    would_leak,
)
from tfbuild.plan.look_alikes import LookAlikes, find_look_alikes, listed, missing_signatures
from tfbuild.plan.regrouping import Regrouping
from tfbuild.plan.review import Tally, class_warnings, find_clashes, split_warnings
from tfbuild.plan.sampling import SAMPLE, follow_units, left_out, sample_decision
from tfbuild.plan.source_ids import assign_source_ids
from tfbuild.plan.splits import SplitChooser
from tfbuild.scan.index_table import IndexTable
from tfbuild.scan.inputs import Inputs
from tfbuild.text import counted, printable, some, suggestion


class BuildRequest(Struct, frozen=True, kw_only=True):
    dataset: Dataset
    regroup: bool = False  # whether examples move to end leaks
    change_frozen: bool = False  # whether a frozen split may lose or change examples
    similar: bool = False  # whether near-duplicates are to share a split
    thorough: bool = False  # whether the search for them starts from every image, however few are new
    # Takes groups of near-duplicates, and returns those that `[audit] allow` does not let lie apart.
    without_allowed: Callable[[list[list[str]]], list[list[str]]] = list
    further_signatures: Callable[[], dict[str, bytes]] = dict  # of the pictures that are no checked main file
    signatures_in_shards: Callable[[set[str]], dict[str, bytes]] = lambda hashes: {}  # of those images, if it can
    is_allowed: Callable[[Sequence[Member]], bool] = lambda members: False  # whether it accepts these copies


def plan_build(request: BuildRequest, lists: IndexFiles, indexed: IndexTable, inputs: Inputs) -> Plan:
    if request.similar and not request.regroup and lists.index and upgrade.predates_signatures(lists.index):
        plan = _plan(replace(request, similar=False), lists, indexed, inputs)
        if plan.index is lists.index:  # it gets its signatures with its next change
            return plan
    return _plan(request, lists, indexed, inputs)


def _plan(
    request: BuildRequest, lists: IndexFiles, indexed: IndexTable, inputs: Inputs, parted: Collection[str] = ()
) -> Plan:
    """A first build, and one under new settings, are the case in which every row is dirty.

    The chains of near-duplicates that hold the `parted` images are left to `[splits] group`.
    """
    dataset, blank = request.dataset, request.dataset.blank_index()
    old, config = lists.index or blank, dataset.config
    now, before = blank.settings, old.settings
    reconsider = request.regroup or bool(config.sample) or (now.group, now.ratios) != (before.group, before.ratios)
    reconsider |= bool(now.group) and upgrade.groups_may_span_splits(old)
    other_settings = (old.minor, old.spec_hash, before) != (blank.minor, blank.spec_hash, now)
    dirty = find_dirty(inputs, indexed, everything=reconsider or other_settings)
    missing = missing_signatures(indexed, inputs, request.further_signatures()) if request.similar else {}
    search = partial(_search, request, lists, indexed, missing, parted, request.regroup or now.ratios != before.ratios)
    changes = find_changes(
        old,
        indexed,
        inputs,
        dirty,
        config=config,
        has_source_ids=dataset.layout.derives("@source_id"),
        reconsider=reconsider,
        removed=lists.removed,
        search=search if request.similar else None,
    )
    plan = Plan(
        replace(blank, codecs=old.codecs, features=_features(dataset, inputs, old, blank)), [], bad=[*inputs.bad]
    )
    plan.warnings += inputs.warnings
    planning = _Planning(request, plan, old, lists, inputs, changes)
    planning.choose_splits()
    if request.similar and not request.thorough and planning.admits_a_look_alike():
        return _plan(replace(request, thorough=True), lists, indexed, inputs, parted)
    if (chained := planning.guard_shares(parted)) and not parted:
        return _plan(request, lists, indexed, inputs, chained)
    planning.guard_pointers(sum(not each for each in missing.values()))
    planning.sample()
    if dataset.layout.derives("@source_id"):
        planning.decisions += assign_source_ids(
            inputs, dirty, changes, indexed, None if upgrade.predates_decisions(old) else lists.decisions()
        )
    planning.number_classes()
    planning.assign_shards({hash: signature for hash, signature in missing.items() if signature})
    planning.review()
    return plan


def _search(
    request: BuildRequest,
    lists: IndexFiles,
    indexed: IndexTable,
    missing: Mapping[str, bytes],
    parted: Collection[str],
    everything: bool,
    incoming: Incoming,
    departed: list[IndexedMember],
) -> LookAlikes:
    incoming.known |= request.further_signatures()
    overwritten, left = defaultdict(list), list(map(as_removed, departed))
    for member, entry in incoming.overwritten():
        overwritten[member.hash].append(entry)
        left.append(entry)
    # An example whose split was given may need one to be chosen now.
    chosen = (at for at, each in incoming.before.items() if not each.member.split_given)
    kept = (at for at, member in incoming.with_members(chosen) if same_image(incoming.before[at].member, member))
    if left and lists.index and upgrade.predates_signatures(lists.index):
        missing = {**missing, **request.signatures_in_shards({entry.hash for entry in left} - missing.keys())}
    found = find_look_alikes(
        listed(len(incoming), incoming.members),
        indexed,
        removed=lists.removed(),
        missing=missing,
        left=left,
        overwritten=overwritten,
        unchanged=() if everything else kept,
        thorough=request.thorough,
    )
    found.groups = request.without_allowed([group for group in found.groups if not any(h in parted for h in group)])
    return found


def _features(dataset: Dataset, inputs: Inputs, old: Index, blank: Index) -> dict[str, FeatureSpec]:
    """A feature that was once present, or a list, stays so, and a trainer's parser keeps working."""
    found, features = inputs.declared.features, {}
    earlier = old.features if old.spec_hash == blank.spec_hash else {}
    for feature in dataset.layout.features:
        is_label = feature.derived == "@label_id" and inputs.declared.has_classes
        if not feature.optional or is_label or feature.key in found or feature.key in earlier:
            many = feature.many or (feature.key in earlier and earlier[feature.key].many)
            spec = FeatureSpec(feature.type, many)
            features[feature.key] = spec.joined(found.get(feature.key, spec))
    return with_extensions_settled(features, earlier, blank.spec, blank.settings.container)


def plan_reshard(config: Config, old: Index, lists: IndexFiles, features: dict[str, FeatureSpec]) -> Plan:
    """Places the indexed records as a first build would. `features` are the old ones, with their extensions."""
    shards = config.shards
    check_container(old.spec, shards.format)
    settings = replace(
        old.settings,
        seed=config.seed,
        shuffle=shards.shuffle,
        compression=shards.compression,
        offsets=shards.offsets,
        container=shards.format,
    )
    features = with_extensions_settled(features, old.features, old.spec, shards.format)
    plan = Plan(replace(old, settings=settings, features=features), [])
    ShardAssignment(old, lists, None).finish(plan, shards, reshard_all=True, unshuffled=None)
    plan.warnings += split_warnings(config.splits, plan.index, old)
    return plan


class _Planning:
    """The steps of one plan, which `plan_build` calls in order."""

    def __init__(
        self, request: BuildRequest, plan: Plan, old: Index, lists: IndexFiles, inputs: Inputs, changes: Changes
    ) -> None:
        self._request, self._dataset, self._config = request, request.dataset, request.dataset.config
        self._plan, self._old, self._lists, self._inputs, self._changes = plan, old, lists, inputs, changes
        self._regrouping: Regrouping | None = None
        frozen = (Decision("", FROZEN, split, "") for split in self._config.splits.frozen)
        self.decisions = [*inputs.declared.decisions, *frozen]

    def choose_splits(self) -> None:
        changes, layout, settings = self._changes, self._dataset.layout, self._config.splits
        removed = self._lists.removed() if changes.incoming or changes.departed or changes.renamed else []
        self._removed = [replace(entry, source=changes.renamed.get(entry.source, entry.source)) for entry in removed]
        every_class = self._lists if layout.stratifies_by_every_class else None
        self._chooser = SplitChooser(settings, old=self._old, changes=changes, removed=self._removed, lists=every_class)
        self._chooser.choose()
        if self._request.regroup:
            self._regrouping = Regrouping(settings, changes, self._chooser.splits)
            self._regrouping.regroup()
        leaking = would_leak(changes, self._chooser.splits) if len(settings.ratios) > 1 and changes.pictures else {}
        if self._request.similar:
            leaking |= still_left_out(changes, self._lists.skipped())
        for position, problem in leaking.items():
            self._chooser.splits[position], self._chooser.refusals[position] = None, problem

    def admits_a_look_alike(self) -> bool:
        """Whether an image that was left out gets a split. A quicker search than the last may have missed the cause."""
        skipped = {(each.source, each.key) for each in self._lists.skipped() if each.code == Reason.LOOK_ALIKE}
        return bool(skipped) and any(each.member.id in skipped for each in self._arriving())

    def guard_shares(self, parted: Collection[str]) -> set[str]:
        """Refuses chains that are too long for the shares. Returns the images of those that `group` can divide."""
        plan, chooser, group_of = self._plan, self._chooser, self._config.splits.group_finder()
        if parted:
            plan.warnings.append(
                "a chain of near-duplicates is too long for one split, so [splits] group divides it. `tfbuild audit` "
                "lists the images that have a near-duplicate across a cut"
            )
        if not (chains := long_chains(self._changes, chooser.splits, chooser.open)):
            return set()
        if split := starved_split(chains, chooser.open, counts := chooser.chosen_counts()):
            remedy = "Set [splits] group to say which of them belong together, such as those of one minute"
            if not self._dataset.layout.features:  # the keys are hashes
                remedy = "Give the record files their splits, each in a [[source]] with a split"
            plan.blockers.append(
                f"{plan.index.name}: {describe_chains(chains, split)}.\n"
                f"{remedy}. If they only look alike, set [splits] similar = false."
            )
            return {e.hash for chain in chains if group_of and all(group_of(e.key) for e in chain) for e in chain}
        if names := swallowed_classes(chains, counts):
            plan.warnings.append(f"chains of near-duplicates keep each of these classes in one split: {some(names)}")
        return set()

    def guard_pointers(self, count: int) -> None:
        """`count` members have no signature, and neither their files nor their shards are here."""
        changes = self._changes
        if count and any(changes.is_unseen(*each) for each in enumerate(changes.incoming)):
            text = (
                f"new images cannot be compared with {counted(count, 'image')} that the index has no signature of, "
                "since neither their files nor their shards are here. Run `git lfs pull` or `doit pull`, and build once"
            )
            if self._config.splits.similar or self._request.regroup:
                self._plan.blockers.append(f"{self._plan.index.name}: {text}.")
            else:
                self._plan.warnings.append(f"{text}, and then `tfbuild audit`")

    def sample(self) -> None:
        self._unsampled = self._sample() if self._config.sample else []
        self._check_end_of_sample()

    def number_classes(self) -> None:
        plan, declared, layout = self._plan, self._inputs.declared, self._dataset.layout
        numbered = ClassNumbering(self._config.labels, declared, reserved=layout.reserved_id).number(
            plan.index.settings,
            old=self._old,
            decisions=self._lists.decisions(),
            changes=self._changes,
            reserve_zero=layout.derives("@source_id"),
            follows_sources=not self._dataset.has_settings_file,
        )
        box_labels = sorted((Label(id, name) for name, id in declared.box_classes.items()), key=lambda label: label.id)
        plan.index = replace(plan.index, labels=numbered.labels, box_labels=box_labels)
        plan.notes += numbered.notes
        self.decisions += numbered.decisions

    def assign_shards(self, signatures: Mapping[str, bytes]) -> None:
        """Gives every change its shard, and completes the index and its other lists. Old members gain `signatures`."""
        plan, old, lists = self._plan, self._old, self._lists
        candidates = [*self._place_changes(signatures), *self._removed]
        self._check_split_names()
        side_lists.update_removed(
            plan, old, lists, candidates=candidates, arrivals=self._arriving(), unsampled=self._unsampled
        )
        side_lists.update_skipped(plan, old, lists)
        side_lists.update_decisions(plan, old, lists, self.decisions)
        upgrade.defer_upgrades(plan, old, lists)

    def review(self) -> None:
        """Says what the plan does, and whether it may be published."""
        plan = self._plan
        self._guard_frozen_splits(self._summarise())
        if self._regrouping:
            plan.notes.append(self._regrouping.note(plan.index))
        self._guard_against_leaks(self._regrouping)
        self._warn_of_classes()
        plan.warnings += split_warnings(self._config.splits, plan.index, self._old)
        if unjudged := self._changes.look_alikes.unjudged:
            plan.notes.append(
                f"not taken for near-duplicates, since they may only look alike: {counted(unjudged, 'image')}"
            )
        if self._dataset.layout.lacks_classes(plan.index.labels) and any(e.labelled for e in self._dataset.sources):
            plan.warnings.append("no example has a class. Check where labels are read from, or set labelled = false")

    def _sample(self) -> list[Removed]:
        """Takes their splits from the examples that are not in the sample. Returns those that have to be remembered."""
        settings, chooser, changes = self._config.sample, self._chooser, self._changes
        self.decisions.append(decision := sample_decision(settings))
        is_new = decision not in self._lists.decisions()
        built = changes.built_splits(chooser.splits)
        # What a frozen split refuses need not be in a sample, and may have been left out of it all along.
        chooser.refusals = {at: problem for at, problem in chooser.refusals.items() if at in built}
        if has_shares := len(self._config.splits.ratios) > 1:
            follow_units(changes.columns, chooser.splits, built=built, frozen=chooser.frozen)
        positions = left_out(settings, changes, chooser.splits, built=built, frozen=chooser.frozen, may_shrink=is_new)
        remembered = []
        for at, member in changes.incoming.with_members(sorted(positions)):
            # As a removed example does, it keeps its split. Otherwise each build would choose it again.
            if has_shares and not member.split_given:
                remembered.append(Removed(*member.id, member.hash, chooser.splits[at] or "", member.signature))
            chooser.splits[at] = None
        return remembered

    def _check_end_of_sample(self) -> None:
        """A frozen split takes back what the index remembers in it, which includes all that a sample left out."""
        splits, frozen = self._chooser.splits, self._chooser.frozen
        if self._config.sample or not frozen or all(each.topic != SAMPLE for each in self._lists.decisions()):
            return
        built = self._changes.built_splits(splits)
        if gains := [split for at, split in enumerate(splits) if split in frozen and at not in built]:
            split = min(filter(None, gains))
            raise ConfigError(
                f'without [sample], the frozen split "{split}" would gain {counted(gains.count(split), "example")}. '
                "Put [sample] back, or take the split out of [splits] frozen for one build."
            )

    def _arriving(self) -> Iterator[side_lists.Arrival]:
        """The incoming members that were not refused."""
        for position, member in enumerate(self._changes.incoming):
            if split := self._chooser.splits[position]:
                yield side_lists.Arrival(member, split, self._changes.is_new_image(position, member))

    def _place_changes(self, signatures: Mapping[str, bytes]) -> list[Removed]:
        """Returns the images that left."""
        plan, changes, chooser = self._plan, self._changes, self._chooser
        assignment, left = ShardAssignment(self._old, self._lists, changes), list(changes.left_behind)
        assignment.store.signatures = signatures
        for departed in changes.departed:
            assignment.remove(departed)
            plan.removed.append(departed.member)
        indexed, added, moved = changes.incoming.before, array("i"), 0
        members = changes.incoming.with_members(sorted(indexed.keys() | chooser.refusals.keys()))
        for position, split in enumerate(chooser.splits):
            if split is not None and position not in indexed:  # its member need not be read
                assignment.add(position, split)
                added.append(position)
                continue
            if position not in indexed and position not in chooser.refusals:  # it is not in the sample
                continue
            (_, member), before = next(members), indexed.get(position)
            if split is None:
                if position in chooser.refusals:
                    self._refuse(member, chooser.refusals[position])
                if before:
                    assignment.remove(before)
                    plan.removed.append(before.member)
                    left.append(as_removed(before))
            elif before:
                assignment.update(before, position, member, split)
                moved += split != before.split
                if split != before.split or not same_example(member, before.member):
                    plan.changed.append(member)
        plan.added = MemberView(assignment.store, added)
        if moved and not self._request.regroup:
            plan.notes.append(f"{counted(moved, 'example')} moved to another split")
        unshuffled = None if self._config.shards.shuffle else self._inputs
        assignment.finish(plan, self._config.shards, reshard_all=self._dataset.reshard_all, unshuffled=unshuffled)
        return left

    def _refuse(self, member: Member, problem: Problem) -> None:
        location = printable(f"{member.source}:{member.key}" if len(self._inputs.sources) > 1 else member.key)
        bad = BadInput(member.source, member.key, location=location, sentence=problem.text, code=problem.reason)
        self._plan.bad.append(bad)

    def _check_split_names(self) -> None:
        """Refuses a setting that names no split, which would otherwise be passed over in silence."""
        config, splits = self._config, self._plan.index.splits
        known = {*splits, *config.splits.ratios, *self._old.splits}
        counts = config.shards.count if isinstance(config.shards.count, dict) else {}
        for setting, names in (("[splits] frozen", config.splits.frozen), ("[shards] count", counts)):
            for split in names if splits else ():
                if split not in known and all(entry.split != split for entry in self._lists.removed()):
                    hint = suggestion(split, sorted(known))
                    raise ConfigError(f'{setting} names "{split}", which is no split. {hint}')

    def _summarise(self) -> dict[str, list[Change]]:
        """Counts the changes in the words of `tfbuild diff`. Returns them by kind, unless they are only additions."""
        plan = self._plan
        if not (plan.removed or plan.changed):
            plan.summary = {"added": len(plan.added)} if plan.added else {}
            return {}
        indexed = {each.member.id: each for each in self._changes.not_staying()}
        before = (indexed[member.id] for member in (*plan.removed, *plan.changed))
        changed = {member.id for member in plan.changed}
        gone = [MemberInSplit(each.member, each.split) for each in before]
        come = [
            MemberInSplit(member, split)
            for member, split, _ in self._arriving()
            if member.id in changed or member.id not in indexed
        ]
        kinds = compare_members(gone, come, set(plan.index.sources), layout=plan.index.spec.layout)
        plan.summary = {kind: len(found) for kind, found in kinds.items()}
        return kinds

    def _guard_frozen_splits(self, kinds: dict[str, list[Change]]) -> None:
        plan, frozen = self._plan, self._config.splits.frozen
        changes = [
            sentence.format(*map(printable, names))
            for sentence, *names in frozen_notes(frozen, kinds, self._old, plan.index, self._lists)
        ]
        if self._request.change_frozen:
            plan.notes += changes
        elif changes:
            plan.blockers.append(
                "\n  ".join([f"{plan.index.name}: scores would no longer compare with earlier ones, since", *changes])
                + "\nUndo that or, if it is meant, run `tfbuild build --change-frozen`."
            )

    def _guard_against_leaks(self, regrouping: Regrouping | None) -> None:
        """Splits that the user gave stay as they are, with a warning. Without shares, that is all of them."""
        plan, settings, members = self._plan, self._config.splits, self._changes.incoming
        leaks, others, has_shares = Tally(), Tally(), len(settings.ratios) > 1
        alike = members.with_members(self._changes.columns.alike())
        new = {member.hash for at, member in alike if self._changes.is_unseen(at, member)}
        for clash in find_clashes(self._changes, self._chooser.splits):
            (leaks if has_shares and clash.is_chosen_leak(self._request.is_allowed, new) else others).add(clash)
        unmended = regrouping.warnings(plan.index) if regrouping else []
        if leaks.count:
            lines = [f"{plan.index.name}: the splits would leak, since", *leaks.lines(plan.index)]
            remedy = "Run `tfbuild build --regroup`, which moves as few examples as it takes."
            plan.blockers.append("\n".join(["\n  ".join(lines), *(unmended or [remedy])]))
        plan.warnings += unmended if regrouping else others.lines(plan.index)
        group_of = settings.group_finder()
        is_new = not self._old.splits or settings.group != self._old.settings.group
        if group_of and has_shares and is_new and not any(group_of(member.key) for member in members):
            plan.blockers.append(
                f"{plan.index.name}: [splits] group matches no key, such as {some([each.key for each in members], 2)}, "
                "so it would keep nothing together. Correct it, or remove it."
            )

    def _warn_of_classes(self) -> None:
        plan, index, old = self._plan, self._plan.index, self._old
        if (index.labels, index.box_labels) != (old.labels, old.box_labels):
            box_labels = index.labels if self._dataset.layout.derives("@source_id") else index.box_labels
            for warning, advice in class_warnings(index, self._inputs.declared.seen, box_labels):
                plan.warnings.append(f"{warning}. {advice}" if self._dataset.has_settings_file else warning)
