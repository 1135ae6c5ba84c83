"""The rows that time a build after a small change, or after none. Each leaves the shared corpus as it found it."""

import shutil
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import annotated
import corpus
from bench import Bench
from corpus import FOLDERS, configure, images, records, source
from measure import Job, compare

EXAMPLES = 200_000
ONE_ADDED = "+1 image; wrote 1 of"
_PULLED = 10
Annotate = Callable[[Path, int], object]  # is given a new image and its number


@contextmanager
def additions_removed(*folders: Path) -> Iterator[None]:
    """Removes added files at the end, and first those that an interrupted run left."""

    def remove() -> None:
        for folder in folders:
            for path in folder.glob("added-*"):
                path.unlink()

    remove()
    try:
        yield
    finally:
        remove()


def add_image(folder: Path) -> tuple[Path, int]:
    """Adds an image whose name and bytes no earlier run has used. Returns it and its number."""
    number = time.time_ns() // 1000
    (path := folder / f"added-{number}.JPEG").write_bytes(corpus.tiny_image(number))
    return path, number


def _bring_up_to_date(bench: Bench, repo: Path, settings: str) -> None:
    """This is a first build only if no earlier run has left one."""
    configure(repo, settings)
    corpus.settle()
    bench.doit("the build before the row", repo).run()


def _one_added(
    bench: Bench,
    what: str,
    repo: Path,
    *,
    folder: Path,
    found: list[Path],
    annotate: Annotate = lambda image, number: None,
    limits: tuple[float | None, float] = (None, 2.5),
) -> None:
    """Times a built repo with no change, and with an image added to `folder`, against `find` over `found`."""

    def add() -> None:
        annotate(*add_image(folder))
        corpus.settle()

    find = bench.find(*found)
    compare(bench.doit(f"nothing changed, {what}", repo, "up to date"), [(find, limits[0])], bench.rounds)
    added = bench.doit(f"one example added, {what}", repo, ONE_ADDED)._replace(before=add)
    compare(added, [(find, limits[1])], bench.rounds)


def _sharded(count: int, records_a_shard: int | None) -> str:
    return f"[shards]\ncount = {max(1, count // records_a_shard)}\n" if records_a_shard else ""


class _FlatCorpus:
    """The folder of images that the rows of all formats share, and one row's repo."""

    def __init__(self, bench: Bench, row: str, count: int = EXAMPLES) -> None:
        self._bench, self.count = bench, bench.scaled(count)
        self.shared = corpus.tiny(bench.work, self.count, 1)
        self.images = images(self.shared)
        self.folder = (self.images / corpus.key(0, 1)).parent
        self.repo = bench.repo(f"{row}-{self.count}-{bench.shard_records or 'default'}")

    def build(self, settings: str) -> None:
        _bring_up_to_date(self._bench, self.repo, settings + _sharded(self.count, self._bench.shard_records))

    def time(self, what: str, annotations: Path, annotate: Annotate) -> None:
        what, found = f"{what} of {self.count:,}", [self.images, annotations]
        _one_added(self._bench, what, self.repo, folder=self.folder, found=found, annotate=annotate)


def class_folders(bench: Bench) -> None:
    repo = corpus.tiny(bench.work, count := bench.scaled(400_000), 1000)
    with additions_removed(folder := min(images(repo).iterdir())):
        _bring_up_to_date(bench, repo, FOLDERS + _sharded(count, bench.shard_records))
        _one_added(bench, f"class folders of {count:,}", repo, folder=folder, found=[images(repo)], limits=(1.1, 1.5))


def upgrade(bench: Bench) -> None:
    """Each round runs a copy of tfbuild with another version, and with another planner or another reader of folders."""
    repo = corpus.tiny(bench.work, count := bench.scaled(400_000), 1000)
    _bring_up_to_date(bench, repo, FOLDERS + _sharded(count, bench.shard_records))
    python, copy = bench.bin / "python", bench.work / "upgraded/tfbuild"
    installed = subprocess.check_output([python, "-P", "-c", "import tfbuild; print(*tfbuild.__path__)"], text=True)

    def install_another(changed: str) -> None:
        shutil.rmtree(copy, ignore_errors=True)
        shutil.copytree(installed.strip(), copy)
        for module in ("version.py", changed):
            with open(copy / module, "a") as file:
                file.write(f"RELEASED = {time.time_ns()}\n")
        subprocess.run([python, "-m", "compileall", "-q", copy], check=True)

    command = ["env", f"PYTHONPATH={copy.parent}", bench.bin / "doit"]
    for what, module in (("planning", "plan/planner.py"), ("reading", "formats/folders.py")):
        name, before = (
            f"the first `doit` after an upgrade of {what}, {count:,} images",
            partial(install_another, module),
        )
        compare(Job(name, command, repo, before, "up to date"), [(bench.find(images(repo)), 2)], bench.rounds)


def flat_folder(bench: Bench) -> None:
    flat = _FlatCorpus(bench, "flat")
    with additions_removed(flat.folder):
        flat.build(source("folders", flat.images))
        _one_added(bench, f"a flat folder of {flat.count:,}", flat.repo, folder=flat.folder, found=[flat.images])


def list_file(bench: Bench, name: str) -> None:
    """A manifest or a table, which gets each new entry in its middle."""
    flat, kind = _FlatCorpus(bench, name), annotated.LISTS[name]
    original = annotated.list_file(flat.shared, flat.count, kind)
    copy = Path(shutil.copyfile(original, corpus.dataset(flat.repo) / kind.file))
    added: list[str] = []

    def insert(image: Path, number: int) -> None:
        added.append(kind.entry(f"{image.parent.name}/{image.name}", number) + kind.separator)
        end_of_entry = "\n" if kind.separator == "\n" else "}}" + kind.separator
        annotated.copy_with_insertion(original, copy, after=end_of_entry, text="".join(added))

    with additions_removed(flat.folder):
        flat.build(source(kind.format, kind.file, flat.images))
        flat.time(f"`{kind.file}`", copy, insert)


def voc(bench: Bench) -> None:
    flat = _FlatCorpus(bench, "voc")
    folder = annotated.voc_folder(flat.shared, flat.count)

    def annotate(image: Path, number: int) -> None:
        (folder / f"{image.stem}.xml").write_text(annotated.voc_text(image.name, number))

    with additions_removed(flat.folder, folder):
        flat.build(source("voc", folder, flat.folder))
        flat.time("VOC", folder, annotate)


def yolo(bench: Bench) -> None:
    flat = _FlatCorpus(bench, "yolo")
    folder = annotated.yolo_folder(flat.shared, flat.count)

    def annotate(image: Path, number: int) -> None:
        (folder / f"{image.stem}.txt").write_text(annotated.yolo_text(image.name, number))

    with additions_removed(flat.folder, folder):
        flat.build(source("yolo", corpus.dataset(flat.shared) / "data.yaml"))
        flat.time("YOLO", folder, annotate)


def coco(bench: Bench) -> None:
    flat = _FlatCorpus(bench, "coco", 118_000)
    original = annotated.coco_file(flat.shared, flat.count)
    copy = Path(shutil.copyfile(original, corpus.dataset(flat.repo) / original.name))
    fractions = iter(range(1, 1000))

    def move_a_box() -> None:
        annotated.copy_with_insertion(original, copy, after='"bbox": [3', text=f".{next(fractions)}5")
        corpus.settle()

    flat.build(source("coco", copy.name, flat.images))
    edited = bench.doit(f"one annotation edited, COCO of {flat.count:,}", flat.repo, "1 changed; wrote 1 of")
    decode = bench.script("decoding it with msgspec", "decode_json.py", copy, says=f"{flat.count} images")
    compare(edited._replace(before=move_a_box), [(decode, 2)], bench.rounds)


def git_pull(bench: Bench) -> None:
    """A colleague adds images, builds and commits. Only those images and the index are in git.

    To save a second corpus, the colleague works in the same folder, with another git folder and another `records/`.
    """
    repo = corpus.tiny(bench.work, count := bench.scaled(400_000), 1000)
    folders, colleague = sorted(images(repo).iterdir())[:_PULLED], bench.work / "colleague"
    their_git, their_records = colleague / "git", colleague / "records"

    def git(*arguments: str | Path, folder: Path = repo / ".git") -> None:
        settings = ("-c", "user.name=benchmark", "-c", "user.email=benchmark@example.com", "-c", "gc.auto=0")
        command = ["git", *settings, f"--git-dir={folder}", f"--work-tree={repo}", *arguments]
        subprocess.run(command, cwd=repo, check=True, stdout=subprocess.DEVNULL)

    def swap_records() -> None:
        aside = records(repo).rename(colleague / "aside")
        their_records.rename(records(repo))
        aside.rename(their_records)

    def pull() -> None:
        added = [add_image(folder)[0] for folder in folders]
        swap_records()
        bench.doit("the colleague's build", repo, f"+{_PULLED} images").run()
        git("add", records(repo), *added, folder=their_git)
        git("commit", "--quiet", "--untracked-files=no", "--message=Add images", folder=their_git)
        swap_records()
        for path in added:
            path.unlink()
        git("pull", "--quiet", "--ff-only", their_git)
        corpus.settle()

    def remove_git() -> None:
        for folder in (colleague, repo / ".git"):
            shutil.rmtree(folder, ignore_errors=True)

    remove_git()
    with additions_removed(*folders):
        _bring_up_to_date(bench, repo, FOLDERS + _sharded(count, bench.shard_records))
        git("init", "--quiet", "--initial-branch=main")
        git("add", records(repo))
        git("commit", "--quiet", "--untracked-files=no", "--message=Add the index")
        shutil.copytree(repo / ".git", their_git)
        shutil.copytree(records(repo), their_records)
        # The index already lists the images, so the build reports only the shards that it writes.
        pulled = bench.doit(f"`git pull` brought {_PULLED} images to {count:,}", repo, "d: wrote")
        compare(pulled._replace(before=pull), [(bench.find(images(repo)), 3)], bench.rounds)
    remove_git()
