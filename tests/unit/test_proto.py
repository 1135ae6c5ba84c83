"""The encoder of `tf.train.Example`."""

import pytest

from tfbuild.records import proto


@pytest.mark.parametrize("length", [0, 1, 100, 127, 128, 16_370, 16_384, 2**21])
def test_an_image_is_framed_as_protobuf_would(length):
    value = bytes(length)
    assert b"".join(proto.encode_large_feature("k", value)) == proto.encode_feature("k", "bytes", [value])
