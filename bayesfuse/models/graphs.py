"""How a model's graphs are evaluated outside a sampler."""

from pytensor.compile.mode import Mode

# NumPy runs a batched graph as fast as compiled code would, and there is nothing to compile.
UNCOMPILED = Mode(linker="py", optimizer=None)
