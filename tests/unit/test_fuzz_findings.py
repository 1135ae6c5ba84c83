"""What fuzzing found: images that passed the check, and that TensorFlow then failed on."""

import pytest
from support import decode, picture, tensorflow

from tfbuild.kinds.image_check import examine
from tfbuild.model.problems import BadExample, Reason
from tfbuild.model.settings import ImageSettings

RESTARTING = picture(1, size=(64, 48), restart_marker_blocks=1)
PADDED = RESTARTING.replace(b"\xff\xd0", bytes(40) + b"\xff\xd0")
FINDINGS = {
    "a second start marker, which cleaning the header removed": RESTARTING.replace(b"\xff\xc4", b"\xff\xd8\xff\xc4", 1),
    "a false segment, hidden behind harmless padding": PADDED.replace(b"\xff\xd3", b"\xff\xe6\xff\xf0\xff\xd3", 1),
}


@pytest.mark.parametrize("case", FINDINGS)
def test_what_tensorflow_fails_on_is_bad(case):
    with pytest.raises(tensorflow().errors.InvalidArgumentError):
        decode(FINDINGS[case])
    with pytest.raises(BadExample) as error:
        examine(FINDINGS[case], ImageSettings())
    assert error.value.problem.reason == Reason.DAMAGED_IMAGE


def test_the_padding_alone_is_harmless():
    assert "whole pixels" in examine(PADDED, ImageSettings())[1]
    assert (decode(PADDED) == decode(RESTARTING)).all()
