import os

import pytest

# PoCL compiles twice as fast when it does not vectorize across work-items.
os.environ.setdefault("POCL_WORK_GROUP_METHOD", "loops")


@pytest.fixture(autouse=True)
def opencl(needs):
    needs("pyopencl")
