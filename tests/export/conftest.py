import pytest


@pytest.fixture(autouse=True)
def c_compiler(needs):
    needs("cc")
