"""The images below a source's image folder, for formats that have to rewrite a name before it can be looked up."""

from functools import cached_property
from pathlib import Path

from tfbuild.fs.source_files import SourceFiles


class ImageFolder:
    def __init__(self, files: SourceFiles, path: Path) -> None:
        """It lists the folder at once, since a block that lists one is never reused."""
        self.path = path
        walked = files.walk(path, lenient=True) if files.is_folder(path) else ()
        listed = ((prefix, files.images_among(path / prefix, names)) for prefix, names in walked)
        self.names = {prefix: names for prefix, names in listed if names}  # by a prefix such as "a/b/"

    @cached_property
    def paths(self) -> set[str]:
        return {prefix + name for prefix, names in self.names.items() for name in names}
