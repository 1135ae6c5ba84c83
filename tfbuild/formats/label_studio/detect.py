"""Detects Label Studio's exports, and works out which of their columns hold classes or captions."""

import contextlib
import re
from collections import Counter, defaultdict
from functools import partial
from pathlib import Path

from tfbuild.errors import TfbuildError
from tfbuild.formats.discovery import FileTree, Proposal, ProposedSource, propose_source
from tfbuild.formats.drawings import Survey
from tfbuild.formats.label_studio.source import (
    USUAL_CHOICES,
    USUAL_TEXTS,
    as_uploaded,
    image_column,
    is_sentence,
    may_be_classes,
    path_in,
    setup_of,
    uploaded_names,
)
from tfbuild.formats.label_studio.tasks import Controls, Task, choices_of, drawing_of, task_runs, tasks_in, texts_of
from tfbuild.model.names import extension
from tfbuild.model.problems import BadExample
from tfbuild.parsing.tables import names_an_image
from tfbuild.text import shown, some

_FULL = re.compile(r'"(?:annotations|completions)"\s*:\s*\[(?s:.*?)"result"\s*:\s*\[|"total_annotations"\s*:')
_FLAT = re.compile(r'"(?:rectangle|polygon)labels"+\s*:')
_COLUMNS = (re.compile(r"(?i)annotation[_ ]?id"), re.compile(r"(?i)lead[_ ]?time"))


def detect(tree: FileTree) -> Proposal:
    exports = {path: _tasks(tree, path) for path in tree.files("json", "csv", "tsv") if _fits(tree.head(path))}
    exports = {path: tasks for path, tasks in exports.items() if tasks is None or _urls(tasks)}
    repeated = _repeated(exports)
    tasks = [task for path, found in exports.items() if path not in repeated for task in found or ()]
    setup, survey, captions = setup_of(tasks), Survey(), _captions(tasks)
    candidates = setup.region_classes()
    of_regions = sorted(filter(setup.may_be_choice, candidates), key=lambda name: not USUAL_CHOICES.fullmatch(name))
    controls = Controls(_tags(tasks, captions), captions[:1], tuple(of_regions[:1]))
    survey.has_problems = None in exports.values()
    for task in tasks:
        for annotation in task.finished():
            survey.add(partial(drawing_of, task, annotation, controls))
    sources = [_source(tree, path, found or []) for path, found in exports.items() if path not in repeated]
    proposal = survey.proposal("label_studio", sources)
    proposal.claims = exports.__contains__
    if repeated:
        proposal.warnings.append(f"left out {some([*map(shown, repeated)])}: another export has the same tasks")
    is_flat = any(task.is_flat for task in tasks)
    if proposal.layout == "caption":
        is_guess = len(captions) > 1 or (is_flat and not USUAL_TEXTS.search(captions[0]))
        _write_down(proposal, "captions", controls.captions, is_guess=is_guess)
    elif proposal.layout:
        is_guess = len(controls.tags) > 1 or (is_flat and not all(map(USUAL_CHOICES.fullmatch, controls.tags)))
        _write_down(proposal, "choices", controls.tags, is_guess=is_guess)
    elif candidates:
        _write_down(proposal, "choices", controls.region_classes, is_guess=is_flat or len(candidates) > 1)
    return proposal


def _write_down(proposal: Proposal, setting: str, names: tuple[str, ...], *, is_guess: bool) -> None:
    for source in proposal.sources:
        source.settings[setting] = names[0] if len(names) == 1 else list(names)
    if is_guess and names:
        what = "classes" if setting == "choices" else setting
        proposal.warnings.append(f"took the {what} from {some(names, 8)}. If that is wrong, correct {setting}")


def _fits(head: str) -> bool:
    return bool(_FULL.search(head) or _FLAT.search(head)) or all(column.search(head) for column in _COLUMNS)


def _tasks(tree: FileTree, path: Path) -> list[Task] | None:
    """Returns None for a file that cannot be read, of which the trial says more."""
    try:
        return [task for run in task_runs(path, tree.source_files) for _, task in tasks_in(path, run)]
    except TfbuildError:
        return None


def _urls(tasks: list[Task]) -> list[str]:
    urls = []
    for task in tasks:
        with contextlib.suppress(BadExample):
            urls.append(task.data[image_column(task.data)])
    return urls


def _repeated(exports: dict[Path, list[Task] | None]) -> list[Path]:
    """Returns the exports whose tasks are also there in a fuller form. Two of one form may differ, so both stay."""
    forms = {
        path: (tasks[0].is_flat + (extension(path.name) != "json"), set(_urls(tasks)))
        for path, tasks in exports.items()
        if tasks
    }
    return [path for path, (form, urls) in forms.items() if any(a < form and b == urls for a, b in forms.values())]


def _captions(tasks: list[Task]) -> tuple[str, ...]:
    """Returns the names of the controls, or of the columns, that may hold captions, the likeliest first."""
    votes: Counter[str] = Counter()
    for task in tasks:
        for annotation in task.finished():
            for name, texts in texts_of(task, annotation).items():
                is_caption = not task.is_flat or USUAL_TEXTS.search(name) or is_sentence(texts[0])
                votes[name] += 1 if is_caption and not names_an_image(path_in(texts[0])) else -1
    inputs = {name for task in tasks for name in task.inputs}
    return tuple(sorted(+votes, key=lambda name: (name in inputs, not USUAL_TEXTS.search(name), name)))


def _tags(tasks: list[Task], captions: tuple[str, ...]) -> tuple[str, ...]:
    """Returns the names of the controls, or of the columns, that seem to hold the classes of whole images."""
    values: dict[str, Counter[str]] = defaultdict(Counter)
    certain = set()
    for task in tasks:
        for annotation in task.finished():
            with contextlib.suppress(BadExample):
                for name, chosen in choices_of(task, annotation).items():
                    values[name].update(chosen)
                    if not (task.is_flat and name in task.data):
                        certain.add(name)
    likely = [name for name, counts in values.items() if name in certain or may_be_classes(counts)]
    plain = [name for name in likely if name in certain or USUAL_CHOICES.fullmatch(name)]
    if captions and not plain:  # a column beside texts may be the tasks' own data
        inputs, is_named = {name for task in tasks for name in task.inputs}, "caption" in captions[0].lower()
        likely = [name for name in likely if not (is_named or name in {*inputs, *captions}) and len(values[name]) > 1]
    return tuple(sorted(plain or likely))


def _source(tree: FileTree, path: Path, tasks: list[Task]) -> ProposedSource:
    if not tasks:
        return ProposedSource(path, tree.split_of(path))
    here = (tree if tree.images else tree.root_tree if tree.root_tree.images else tree.parent_tree).images
    originals = {as_uploaded(name): name for names in here.values() for name in names}

    def name_here(url: str) -> str:
        if not (uploaded := uploaded_names(served := path_in(url))):
            return served.lstrip("/")
        return originals.get(uploaded[0]) or originals.get(uploaded[1], uploaded[1])

    # The folder should also hold the images that are yet to be annotated, but people may leave those behind.
    source = propose_source(tree, path, list(map(name_here, _urls(tasks))))
    finished = [] if source.has_images else _urls([task for task in tasks if task.finished()])
    return propose_source(tree, path, list(map(name_here, finished))) if finished else source
