"""The opencl backend: Bevel's own kernels, for any device that has an OpenCL driver."""

from bevel.backends.protocol import Backend, Options


def create(options: Options) -> Backend:
    from bevel.backends.opencl.backend import OpenClBackend

    return OpenClBackend(options)
