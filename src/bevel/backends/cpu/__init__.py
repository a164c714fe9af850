"""The cpu backend: kernels generated for this processor."""

from bevel.backends.protocol import Backend, Options


def create(options: Options) -> Backend:
    # Imported late: running a cached program needs none of the kernels' sources.
    from bevel.backends.cpu.backend import CpuBackend

    return CpuBackend(options)
