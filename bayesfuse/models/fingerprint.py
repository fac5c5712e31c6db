"""Tell which terms of a model's density differ from the model that was built.

The comparison is of graph structure, since `pm.do`, `pm.observe` and `copy` rebuild every node.
"""

import hashlib
from collections.abc import Mapping, Sequence, Set
from typing import NamedTuple

import numpy as np
import pymc as pm
from pytensor.compile.ops import ViewOp
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph.basic import Constant, Variable
from pytensor.graph.traversal import io_toposort


class Term(NamedTuple):
    """One term of the density: a digest of its graph, and the free variables that it involves."""

    digest: str
    variables: frozenset[str]
    free: bool


def _digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()


def _leaf_digest(leaf: Variable) -> str:
    if isinstance(leaf, SharedVariable) and leaf.name == "component":
        # More storage for components is no edit.
        return _digest(leaf.name)
    value = leaf.get_value(borrow=True) if isinstance(leaf, SharedVariable) else None
    value = leaf.data if isinstance(leaf, Constant) else value
    if isinstance(value, np.ndarray | np.generic):
        return _digest(value.shape, hashlib.sha256(value.tobytes()).hexdigest())
    return _digest(type(leaf.type).__name__)


def _describe(output: Variable, boundary: list[Variable]) -> tuple[str, frozenset[str]]:
    """Digest a graph down to the boundary variables, which count by name alone."""
    digests = {variable: str(variable.name) for variable in boundary}
    reached = {output} & set(boundary)
    for node in io_toposort(boundary, [output]):
        reached.update(set(boundary) & {*node.inputs, *node.outputs})
        inputs = [digests.get(item) or _leaf_digest(item) for item in node.inputs]
        for position, result in enumerate(node.outputs):
            is_view = isinstance(node.op, ViewOp)
            digests.setdefault(
                result, inputs[0] if is_view else _digest(str(node.op), position, inputs)
            )
    digest = digests.get(output) or _leaf_digest(output)
    return digest, frozenset(str(variable.name) for variable in reached)


def fingerprint(
    model: pm.Model, once_free: Set[str] = frozenset(), also: Sequence[Variable] = ()
) -> dict[str, Term]:
    """Describe each random variable and potential, and `also` others, but no observed values."""
    names = {rv.name for rv in model.free_RVs} | (once_free & model.named_vars.keys())
    terms = {}
    for variable in [*model.basic_RVs, *model.potentials, *also]:
        digest, involved = _describe(variable, [model[name] for name in names - {variable.name}])
        free = variable in model.free_RVs
        transform = type(model.rvs_to_transforms.get(variable)).__name__
        own = {variable.name} & names
        terms[variable.name] = Term(_digest(digest, transform, free), involved | own, free)
    return terms


def edited_variables(model: pm.Model, built: Mapping[str, Term]) -> frozenset[str]:
    """Return the variables that any added, removed or changed term involves."""
    current = fingerprint(model, {name for name, term in built.items() if term.free})
    edited: set[str] = set()
    for name in built.keys() | current.keys():
        before, after = built.get(name), current.get(name)
        if before != after:
            edited.update(*(term.variables for term in (before, after) if term))
    return frozenset(edited)
