"""What the manifest and the pickle share: files that list images by name, each with its annotation."""

from pathlib import Path

from tfbuild.errors import TfbuildError
from tfbuild.sources.common.annotation_files import AnnotationFiles
from tfbuild.sources.context import SourceContext
from tfbuild.text import shown


class Listed(AnnotationFiles, frozen=True):
    def files(self, context: SourceContext) -> list[Path]:
        paths = self.annotation_paths(context)
        if not (files := [path for path in paths if context.is_file(path)]):
            raise TfbuildError(f"{shown(paths[0])} is a folder. Give the {self.format} file, or a glob of such files.")
        return files
