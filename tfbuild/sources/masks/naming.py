"""Turns the name of an image into the path of its mask."""

import re
from pathlib import Path

STEM = "{stem}"


def check_pattern(key: str, pattern: str) -> None:
    """Raises ValueError, as `__post_init__` must."""
    if pattern.count(STEM) != 1 or re.search(r"[\x00-\x1f]", pattern):
        example = "masks/{stem}.png" if key == "masks" else "{stem}_photo"
        raise ValueError(f'{key} = "{pattern}" needs {STEM} in it once, as in "{example}"')


class MaskNaming:
    """The subfolders of the images are repeated in the folder of the masks."""

    def __init__(self, masks: Path, image_names: str) -> None:
        """`masks` is the absolute pattern, and `image_names` that of the images' names without their extensions."""
        before, _, self._after = str(masks).rpartition(STEM)
        folder, _, self._before = before.rpartition("/")
        self.folder = Path(f"{folder}/")
        self._image = _regex(image_names)
        self._mask = re.compile(f"(?:.*/)?{re.escape(self._before)}[^/]+{re.escape(self._after)}", re.DOTALL)

    def mask_of(self, image: str) -> str | None:
        """Returns the path below `folder` for an image's path, or None if its name does not fit."""
        folders, slash, name = image.rpartition("/")
        match = self._image.fullmatch(name.rpartition(".")[0] or name)
        return match and f"{folders}{slash}{self._before}{match[1]}{self._after}"

    def is_mask(self, path: str) -> bool:
        """Whether a path below `folder` is named like a mask."""
        return bool(self._mask.fullmatch(path))


def names_in_lists(images: list[str], image_names: str) -> dict[str, str]:
    """Returns the image that each name in a split list means. A list may give only the {stem} of a name."""
    pattern, names = _regex(image_names), {}
    for image in images:
        folders, slash, name = image.rpartition("/")
        stem, dot, ending = name.rpartition(".")
        if match := pattern.fullmatch(stem):
            names[f"{folders}{slash}{match[1]}{dot}{ending}"] = image
    return names | {image: image for image in images}


def _regex(pattern: str) -> re.Pattern[str]:
    before, _, after = pattern.partition(STEM)
    return re.compile(f"{re.escape(before)}(.+){re.escape(after)}", re.DOTALL)
