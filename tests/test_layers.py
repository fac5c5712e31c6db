"""Imports point one way (see docs/architecture.md)."""

import ast
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parents[1] / "bayesfuse"
LEVELS = {
    "data": 0,
    "kernels": 0,
    "models": 1,
    "sampling": 2,
    "posterior": 3,
    "fusion": 4,
    "spectral": 4,
    "report": 5,
}


def imports_of(layer):
    for path in (PACKAGE / layer).glob("*.py"):
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.Import):
                yield from (alias.name.split(".") for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                yield node.module.split(".")


@pytest.mark.parametrize("layer", LEVELS)
def test_a_layer_imports_only_those_below_it(layer):
    used = {parts[1] for parts in imports_of(layer) if parts[0] == "bayesfuse"} - {layer}
    assert all(LEVELS[other] < LEVELS[layer] for other in used)


def test_kernels_work_on_arrays_only():
    assert not {parts[0] for parts in imports_of("kernels")} & {"pymc", "pytensor", "xarray"}
