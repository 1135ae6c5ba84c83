"""Results, in words. doit's tasks and the commands share them."""

from __future__ import annotations

from typing import TYPE_CHECKING

from tfbuild.text import counted, human_size, some

if TYPE_CHECKING:
    from tfbuild.ops.build import BuildResult
    from tfbuild.ops.pull import Pulled
    from tfbuild.ops.push import Pushed
    from tfbuild.ops.status import Status
    from tfbuild.ops.verify import Verification

_MOST_SHARDS = 20


def describe_build(result: BuildResult) -> str:
    noun = "record" if result.layout == "records" else "image"
    counts = dict(result.changes)
    changes = [f"+{counted(counts.pop('added'), noun)}"] if "added" in counts else []
    changes += [f"{counts[kind]:,} {kind}" for kind in ("changed", "relabelled", "moved", "removed") if kind in counts]
    if not changes and not result.written:
        return f"{result.name}: up to date; {counted(result.records, 'record')} in {counted(result.shards, 'shard')}"
    changes += [f"{len(result.skipped):,} skipped"] * bool(result.skipped)
    wrote = f"wrote {len(result.written):,} of {counted(result.shards, 'shard')} in {result.seconds:.1f} s"
    return f"{result.name}: {', '.join(changes)}; {wrote}" if changes else f"{result.name}: {wrote}"


def describe_status(name: str, status: Status) -> str:
    if status.up_to_date:
        lines = [f"{name}: up to date; {counted(status.records, 'record')} in {counted(status.shards, 'shard')}"]
    elif status.problems:
        lines = [f"{name}: a build would fail"]
    elif status.stale_shards:
        lines = [f"{name}: a build would write {len(status.stale_shards):,} of {counted(status.shards, 'shard')}"]
    else:
        lines = [f"{name}: not up to date"]
    details = [line for problem in status.problems for line in problem.splitlines()]
    for what, keys in (
        ("added", status.added),
        ("changed", status.changed),
        ("removed", status.removed),
        ("skipped", status.skipped),
    ):
        details += [f"{len(keys):,} {what}: {some(keys, 5)}"] * bool(keys)
    shards_by_reason: dict[str, list[str]] = {}
    for shard, reason in status.reasons.items():
        shards_by_reason.setdefault(reason, []).append(shard)
    if len(status.reasons) <= _MOST_SHARDS:
        details += [f"{shard}: {reason}" for shard, reason in status.reasons.items()]
    else:
        details += [f"{some(shards)}: {reason}" for reason, shards in shards_by_reason.items()]
    return "\n".join(lines + [f"  {line}" for line in (*details, *status.other_work, *status.advice)])


def describe_verification(name: str, result: Verification, remote: bool = False) -> str:
    if result.ok:
        verdict = "remote verified" if remote else "verified"
        return f"{name}: {verdict}; {counted(result.records, 'record')} in {counted(result.shards, 'shard')}"
    lines = (line for difference in result.differences for line in difference.splitlines())
    heading = f"{name}: {counted(len(result.differences), 'difference')} from the index"
    return "\n".join([heading, *(f"  {line}" for line in lines), *result.remedies])


def describe_push(result: Pushed) -> str:
    if not result.changed:
        return f"{result.name}: {result.url} is up to date; {counted(result.shards, 'shard')}"
    done = [f"uploaded {len(result.uploaded):,} of {counted(result.shards, 'shard')} ({human_size(result.bytes)})"]
    done += [f"copied {len(result.copied):,} on the server"] * bool(result.copied)
    done += [f"removed {len(result.removed):,}"] * bool(result.removed)
    return f"{result.name}: pushed to {result.url}; {', '.join(done)} in {result.seconds:.1f} s"


def describe_pull(result: Pulled) -> str:
    if not result.downloaded:
        return f"{result.name}: nothing to download; {counted(result.shards, 'shard')}"
    done = f"downloaded {len(result.downloaded):,} of {counted(result.shards, 'shard')} ({human_size(result.bytes)})"
    return f"{result.name}: pulled from {result.url}; {done} in {result.seconds:.1f} s"
