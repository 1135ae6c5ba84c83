"""Why an input cannot be used. Programs go by the reason code, and people read the sentence."""

from enum import StrEnum

from msgspec import Struct

from tfbuild.errors import TfbuildError


class Reason(StrEnum):
    """These values are stored in the index, so they never change."""

    MISSING_FILE = "missing-file"
    AMBIGUOUS_NAME = "ambiguous-name"
    REPLACED_IMAGE = "replaced-image"
    UNREADABLE_FILE = "unreadable-file"
    LFS_POINTER = "lfs-pointer"
    NOT_AN_IMAGE = "not-an-image"
    DAMAGED_IMAGE = "damaged-image"
    UNSUPPORTED_IMAGE = "unsupported-image"
    DAMAGED_FILE = "damaged-file"
    UNSUPPORTED_FILE = "unsupported-file"
    TOO_LARGE = "too-large"
    BAD_ANNOTATION = "bad-annotation"
    INVALID_TEXT = "invalid-text"
    INVALID_BOX = "invalid-box"
    NO_CLASS = "no-class"
    UNKNOWN_CLASS = "unknown-class"
    DUPLICATE_KEY = "duplicate-key"
    FROZEN_SPLIT = "frozen-split"
    LOOK_ALIKE = "look-alike"
    UNMATCHED_CORRECTION = "unmatched-correction"
    REFUSED_BY_STEP = "refused-by-step"
    NEEDS_SETTING = "needs-setting"


OWN_REMEDY = "<remedy>"  # in a `setting` that comes first: the place of the text's last sentence


class Problem(Struct, frozen=True, array_like=True, omit_defaults=True, gc=False):
    """The texts name no path of this machine, since they go into the index."""

    text: str  # the cause and the remedy, worded to follow the input's name
    reason: Reason = Reason.BAD_ANNOTATION
    setting: str = ""  # another remedy, which needs a `dataset.toml`, such as "set [images] max_side"

    def sentence(self, with_setting: bool = True) -> str:
        if OWN_REMEDY in self.setting and with_setting:
            cause, _, remedy = self.text.rpartition(". ")
            return f"{cause}. {self.setting.replace(OWN_REMEDY, remedy[0].lower() + remedy[1:])}"
        return f"{self.text}, or {self.setting}" if self.setting and with_setting else self.text


class BadExample(TfbuildError):
    """One example cannot be used. A step may raise it too. `on_error` decides whether that stops the build."""

    def __init__(self, text: str, reason: Reason = Reason.BAD_ANNOTATION, setting: str = "") -> None:
        self.problem = Problem(text, reason, setting)
        super().__init__(self.problem.sentence())


class BadInput(Struct):
    """An input that a build cannot use, as it is shown to the user."""

    source: str
    key: str
    location: str  # its file and row, or else its key
    sentence: str
    code: str  # a `Reason`, or blank if it comes from an index of the first release

    @property
    def id(self) -> tuple[str, str]:
        return self.source, self.key

    def is_fatal(self, has_settings: bool = True) -> bool:
        """Whether it stops even a build that skips bad inputs. It is not bad, but waits for a fetch or a setting."""
        return self.code == Reason.LFS_POINTER or (self.code == Reason.NEEDS_SETTING and has_settings)
