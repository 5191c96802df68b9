import pytest


@pytest.fixture
def quick_reports():
    """These tests look at the charts and pictures, so here they are drawn."""
