"""Finds out which files of the repo decide the code that a step's process runs."""

import inspect
import os
import re
import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import CodeType
from typing import Any, NamedTuple, NoReturn

from tfbuild.formats.python.script import OF_THE_SYSTEM

OUR_CODE = str(Path(__file__).parents[1]) + os.sep
_IMPORT_MACHINERY = re.compile(rf"(_frozen_)?importlib|{re.escape(__name__)}$")


class _SourceOnly(SourceFileLoader):
    """Python takes cached bytecode for a file of the same size and second, so it may not be the code that is hashed."""

    def path_stats(self, path: str) -> NoReturn:
        raise OSError


class ImportWatch(NamedTuple):
    folders: tuple[str, ...]  # of the repo, each with a slash at its end
    script: CodeType  # which has a hash of its own
    importer: CodeType  # of the function that imports a step's module for the user
    note: Callable[[str], None]  # is given each file that runs, or that would if it existed

    def start(self) -> None:
        sys.addaudithook(self._audit)
        sys.meta_path.insert(sys.meta_path.index(PathFinder), self)

    def _is_users(self, path: str) -> bool:
        return path.startswith(self.folders) and not (OF_THE_SYSTEM.search(path) or path.startswith(OUR_CODE))

    def _audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event == "exec" or (event == "import" and arguments[1]):  # the latter is a compiled extension
            path = os.path.abspath(getattr(arguments[0], "co_filename", "") if event == "exec" else arguments[1])
            if self._is_users(path) and arguments[0] is not self.script and os.path.isfile(path):
                self.note(path)

    def find_spec(self, name: str, path: Sequence[str] | None = None, target: object = None) -> ModuleSpec | None:
        """Notes the places that an import passes over, since a new file in one of them would be imported instead."""
        if name.partition(".")[0] in sys.stdlib_module_names or not self._user_imports():
            return None
        for folder in sys.path if path is None else path:
            stem = os.path.abspath(os.path.join(folder, name.rpartition(".")[2]))
            for file in (f"{stem}/__init__.py", f"{stem}.py"):
                if os.path.isfile(file):
                    spec = PathFinder.find_spec(name, path) if self._is_users(file) else None
                    if spec and type(spec.loader) is SourceFileLoader:
                        spec.loader = _SourceOnly(name, spec.loader.path)
                    return spec
                if self._is_users(file):
                    self.note(file)
        return None

    def _user_imports(self) -> bool:
        """Whether the import is for the user's code, and not one of the hundreds that a library makes."""
        frame = inspect.currentframe()
        while frame and _IMPORT_MACHINERY.match(str(frame.f_globals.get("__name__"))):
            frame = frame.f_back
        return frame is not None and (frame.f_code is self.importer or self._is_users(frame.f_code.co_filename))
