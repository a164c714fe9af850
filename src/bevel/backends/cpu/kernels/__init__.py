"""The native kernels, by family, each with the emitter that launches it."""
