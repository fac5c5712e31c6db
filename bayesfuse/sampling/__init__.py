"""The PyMC step that runs a kernel, and the functions that turn a model into a fit."""
