"""Lowers the ONNX operators, one family in each file. Importing this package fills the registry.

`activations.py` has the simplest examples, and docs/contributing/add-an-operator.md has the steps to add one.
"""

from compiler.importer.operators import (  # noqa: F401
    activations,
    arg_reductions,
    bitsandbytes,
    block_quantised,
    contrib_attention,
    contrib_layers,
    contrib_normalisations,
    contrib_quantised,
    control_flow,
    convolutions,
    elementwise,
    gathers,
    grid_sample,
    group_query_attention,
    normalisations,
    pools,
    products,
    quantised,
    recurrences,
    reductions,
    resize,
    rotary,
    scatters,
    sequences,
    shapes,
    static_cache,
    top_k,
)
