import pytest


@pytest.fixture(autouse=True)
def own_home():
    """No test here has files, and a folder for each would take longer than the test."""
