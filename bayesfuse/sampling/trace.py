"""Storage of PyMC's points as they are, and evaluation of a model's graph on many of them."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pymc.backends.ndarray import NDArray
from pytensor.graph.replace import graph_replace, vectorize_graph
from pytensor.graph.traversal import ancestors
from pytensor.tensor import TensorVariable

from bayesfuse.models.graphs import UNCOMPILED

_BATCH_NUMBERS = 2**20


class PointTrace(NDArray):
    """Stores the chosen value variables and computes nothing, so nothing is compiled."""

    def __init__(self, model: pm.Model, vars: Sequence[TensorVariable], **options: Any) -> None:
        positions = [model.value_vars.index(value) for value in vars]
        options.setdefault("fn", lambda *point: [point[position] for position in positions])
        super().__init__(model=model, vars=vars, **options)

    def setup(self, draws: int, chain: int, sampler_vars: Any = None) -> None:
        """Give this chain storage of its own: PyMC makes shallow copies of one trace."""
        self.samples: dict[str, np.ndarray] = {}
        super().setup(draws, chain, sampler_vars)


def evaluate(
    model: pm.Model,
    outputs: Sequence[TensorVariable],
    inputs: Mapping[TensorVariable, np.ndarray],
    bulky: Collection[str] = (),
) -> list[np.ndarray]:
    """Evaluate graphs for every draw of the inputs, whose first axis is the draw.

    The outputs named in `bulky` come in single precision.
    """
    needed = set(ancestors(outputs, blockers=[*inputs, *model.observed_RVs]))
    single = {variable: variable.type() for variable in inputs if variable in needed}
    observed = {rv: model.rvs_to_values[rv] for rv in model.observed_RVs if rv in needed}
    graphs = graph_replace(list(outputs), single | observed, strict=False)
    batched = {v: pt.tensor(dtype=v.dtype, shape=(None, *v.type.shape)) for v in single.values()}
    function = pytensor.function(
        list(batched.values()),
        vectorize_graph(graphs, batched),
        mode=UNCOMPILED,
        on_unused_input="ignore",
    )
    arrays = [inputs[variable] for variable in single]
    count = len(next(iter(inputs.values())))
    results: list[np.ndarray] = []
    start, batch = 0, 1
    while start < count:
        chosen = slice(start, start + batch)
        parts = function(*(array[chosen] for array in arrays))
        if not results:
            results = [
                np.empty(
                    (count, *part.shape[part.ndim - output.ndim :]),
                    np.float32 if output.name in bulky else part.dtype,
                )
                for part, output in zip(parts, outputs, strict=True)
            ]
        for result, part in zip(results, parts, strict=True):
            result[chosen] = part
        start += batch
        batch = max(1, _BATCH_NUMBERS // sum(array[0].size for array in [*arrays, *results]))
    return results
