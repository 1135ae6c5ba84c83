"""Fixtures that several scenarios share."""

import pytest


@pytest.fixture
def committed(built):
    built.commit()
    return built
