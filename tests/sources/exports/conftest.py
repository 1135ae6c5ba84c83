import pytest
from support.downloads import Newcomer


@pytest.fixture
def new(tmp_path):
    return Newcomer(tmp_path / "new")
