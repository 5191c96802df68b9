import pytest


@pytest.fixture
def blank_charts():
    """These tests look at the charts, so here they are drawn."""
