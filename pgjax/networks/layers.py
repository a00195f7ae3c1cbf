"""A feedforward model as a set of linear layers, which K-FAC factors one by one.

Flax's `Dense` and `Conv` calls are intercepted, so a user's network needs no annotation. A layer's
matrix is `[fan in, fan out]`, with any bias as one more row.
"""

import math
from collections.abc import Callable, Mapping
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax.traverse_util import flatten_dict, unflatten_dict
from jax import Array

from pgjax.networks.model import Model, ModelParams, NetworkInputs, make_example_inputs
from pgjax.types import PyTree

# The names of the output layer, and of the state-independent parameters, which have no kernel.
OUTPUT_LAYER, HEAD_LAYER = "output", "head"
_PROBE_ROW_COUNT = 97  # a prime, which no other axis is likely to be a multiple of

type _Layers = dict[str, dict[str, Array]]  # from a layer's name to its parameters by their names


class LayerRecord(NamedTuple):
    """A layer's values on B rows, at each of the T positions where its weights are applied."""

    inputs: Array  # [B, T, fan in], and a column of ones if the layer has a bias
    cotangents: Array  # of its outputs, [rank, B, T, fan out]


class _LayerCall(NamedTuple):
    name: str
    module: nn.Dense | nn.Conv
    input: Array
    output: Array


def get_layer_shapes(model: Model) -> dict[str, tuple[int, ...]]:
    """The shape of each layer's matrix."""
    params = jax.ShapeDtypeStruct((model.parameter_count,), jnp.float32)
    matrices = jax.eval_shape(lambda x: to_layer_matrices(model, x), params)
    return {name: matrix.shape for name, matrix in matrices.items()}


def to_layer_matrices(model: Model, vector: Array) -> dict[str, Array]:
    """Each layer's matrix in a flat vector `[P]`."""
    matrices = {}
    for name, layer in _group_by_layer(model.unflatten(vector)).items():
        parts = [layer[key] for key in ("kernel", "bias") if key in layer]
        matrices[name] = jnp.concatenate([x.reshape(-1, x.shape[-1]) for x in parts])
    return matrices


def from_layer_matrices(model: Model, matrices: Mapping[str, Array]) -> Array:
    """The inverse of `to_layer_matrices`."""
    template = model.unflatten(jnp.zeros(model.parameter_count))
    layers = _group_by_layer(template)
    for name, layer in layers.items():
        if "bias" in layer:
            layer["bias"] = matrices[name][-1]
        if "kernel" in layer:
            shape = layer["kernel"].shape
            layer["kernel"] = matrices[name][: math.prod(shape[:-1])].reshape(shape)
    output, head = layers.pop(OUTPUT_LAYER), layers.pop(HEAD_LAYER, {"bias": template.head})
    torso = unflatten_dict(layers, sep="/")
    return model.flatten(ModelParams(torso, output["kernel"], output["bias"], head["bias"]))


def record_layers(
    model: Model, flat_params: Array, inputs: NetworkInputs, cotangents: Array
) -> dict[str, LayerRecord]:
    """Run the model forward, and propagate each of `cotangents` back to every layer.

    Args:
        model: for which `find_unsupported_part` finds nothing.
        flat_params: `[P]`.
        inputs: B rows of one step.
        cotangents: `[rank, B, 1, K]`, of the model's outputs followed by its head parameters.

    Returns:
        The record of each layer.
    """
    params, row_count = model.unflatten(flat_params), len(inputs.obs)
    features, calls = _intercept_layers(model, params, inputs, {})
    output_cotangents, head_cotangents = jnp.split(cotangents, [model.output_size], axis=-1)

    def compute_outputs(perturbations: dict[str, Array]) -> Array:
        return model.apply_head(params, _intercept_layers(model, params, inputs, perturbations)[0])

    _, vjp_fn = jax.vjp(compute_outputs, {x.name: jnp.zeros_like(x.output) for x in calls})
    layer_cotangents = jax.vmap(vjp_fn)(output_cotangents)[0]
    layer_cotangents |= {OUTPUT_LAYER: output_cotangents, HEAD_LAYER: head_cotangents}
    layers = _group_by_layer(params)
    layer_inputs = {x.name: _extract_patches(x, layers[x.name]["kernel"]) for x in calls}
    layer_inputs[OUTPUT_LAYER] = features.reshape(-1, model.feature_count)
    layer_inputs[HEAD_LAYER] = jnp.zeros((row_count, 0))

    records = {}
    for name, layer in layers.items():
        x = layer_inputs[name]
        if "bias" in layer:
            x = jnp.concatenate([x, jnp.ones((*x.shape[:-1], 1))], axis=-1)
        x = x.reshape(row_count, -1, x.shape[-1])
        shape = (len(cotangents), *x.shape[:2], -1)
        records[name] = LayerRecord(x, layer_cotangents[name].reshape(shape))
    return records


def find_unsupported_part(model: Model) -> str | None:
    """A description of the first part of `model` that is not a plain linear layer, if any."""
    if model.network.memory_size:
        return f"the recurrent policy {model.network.kind}"
    parts: list[str] = []

    def inspect_layers(flat_params: Array) -> None:
        params = model.unflatten(flat_params)
        row = make_example_inputs(model.network, model.obs_shape)
        inputs = jax.tree.map(lambda x: jnp.repeat(x, _PROBE_ROW_COUNT, axis=0), row)
        _, calls = _intercept_layers(model, params, inputs, {})
        for name in _group_by_layer(params).keys() - {OUTPUT_LAYER, HEAD_LAYER}:
            matches = [call for call in calls if call.name == name]
            if not matches:
                parts.append(f"{name}, which is not a flax Dense or Conv layer")
            elif len(matches) > 1:
                parts.append(f"{name}, which is applied more than once")
            elif len(matches[0].input) % _PROBE_ROW_COUNT:
                parts.append(f"{name}, whose input's first axis is not the batch")
            elif isinstance(conv := matches[0].module, nn.Conv) and (
                conv.feature_group_count != 1 or conv.mask is not None
            ):
                parts.append(f"{name}, which is a grouped or masked convolution")

    jax.eval_shape(inspect_layers, jax.ShapeDtypeStruct((model.parameter_count,), jnp.float32))
    return min(parts, default=None)


def _group_by_layer(params: ModelParams) -> _Layers:
    layers: _Layers = {}
    for (*path, key), value in flatten_dict(params.torso).items():
        layers.setdefault("/".join(path), {})[key] = value
    layers[OUTPUT_LAYER] = {"kernel": params.kernel, "bias": params.bias}
    return layers | ({HEAD_LAYER: {"bias": params.head}} if params.head.size else {})


def _intercept_layers(
    model: Model, params: ModelParams, inputs: NetworkInputs, perturbations: Mapping[str, Array]
) -> tuple[Array, list[_LayerCall]]:
    """The features, with any entry of `perturbations` added to its layer's output."""
    calls: list[_LayerCall] = []

    def intercept(
        method: Callable[..., Array], args: PyTree, kwargs: PyTree, context: PyTree
    ) -> Array:
        output, module = method(*args, **kwargs), context.module
        if context.method_name != "__call__" or type(module) not in (nn.Dense, nn.Conv):
            return output
        name = "/".join(("params", *module.path))
        calls.append(_LayerCall(name, module, args[0] if args else kwargs["inputs"], output))
        return output + perturbations[name] if name in perturbations else output

    with nn.intercept_methods(intercept):
        return model.compute_features(params, inputs), calls


def _extract_patches(call: _LayerCall, kernel: Array) -> Array:
    """What the layer's matrix multiplies. An identity kernel reproduces any stride and padding."""
    if isinstance(call.module, nn.Dense):
        return call.input
    size = math.prod(patch_shape := kernel.shape[:-1])
    identity = {"params": {"kernel": jnp.eye(size).reshape(*patch_shape, size)}}
    patches: PyTree = call.module.clone(features=size, use_bias=False).apply(identity, call.input)
    return patches
