"""ONNX's backend interface, as `onnx.backend.test.BackendTest(lamina.onnx_backend)` takes it.

It needs the package `onnx`. Keyword arguments are those of `lamina.Session`.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper
from onnx.backend import base

from ._errors import DeviceError, InvalidInput, InvalidModel, Unsupported
from ._session import Session

__all__ = ["Prepared", "is_compatible", "prepare", "run_model", "run_node", "supports_device"]

# ONNX's test runner hands a test's own settings on to the backend.
_RUNNER_OPTIONS = ("rtol", "atol")


class Prepared(base.BackendRep):
    """A loaded model, from `prepare`. `session` is the `lamina.Session` that runs it."""

    def __init__(self, session: Session, input_names: Sequence[str]) -> None:
        self.session = session
        self._input_names = input_names
        # A session does not list an input that nothing reads if it cannot hold its type.
        self._unread = set(input_names) - {value.name for value in session.inputs}
        self._output_names = [value.name for value in session.outputs]
        self._results = base.namedtupledict("Outputs", self._output_names)

    def run(self, inputs: Any, **options: Any) -> tuple[Any, ...]:
        """Gives a tuple that can also be indexed by name.

        `inputs` is a list in the graph's order, a dict by name, or the only input's array.
        """
        feeds = _name_inputs(inputs, self._input_names)
        results = self.session.run(
            {name: value for name, value in feeds.items() if name not in self._unread}, **options
        )
        return self._results(*(results[name] for name in self._output_names))


def supports_device(device: str) -> bool:
    """Whether Lamina runs on a device that is named as ONNX names them, such as "CUDA:1"."""
    return device in ("CPU", "CPU:0")


def prepare(model: onnx.ModelProto, device: str = "CPU", **options: Any) -> Prepared:
    """Loads the model. Raises `lamina.Unsupported` if it needs what Lamina lacks."""
    if not supports_device(device):
        raise DeviceError(f'there is no device "{device}"; use "CPU"')
    options = {name: value for name, value in options.items() if name not in _RUNNER_OPTIONS}
    session = Session(model.SerializeToString(), **options)
    graph = model.graph
    fixed = {
        *(tensor.name for tensor in graph.initializer),
        *(tensor.values.name for tensor in graph.sparse_initializer),
        *(options.get("constants") or ()),
    }
    return Prepared(session, [value.name for value in graph.input if value.name not in fixed])


def is_compatible(model: onnx.ModelProto, device: str = "CPU", **options: Any) -> bool:
    """Whether `prepare` would load the model."""
    try:
        prepare(model, device, **options)
    except (DeviceError, InvalidModel, Unsupported):
        return False
    return True


def run_model(
    model: onnx.ModelProto, inputs: Any, device: str = "CPU", **options: Any
) -> tuple[Any, ...]:
    """Loads the model and runs it once."""
    return prepare(model, device, **options).run(inputs)


def run_node(
    node: onnx.NodeProto,
    inputs: Any,
    device: str = "CPU",
    outputs_info: Any = None,
    *,
    opset_version: int | None = None,
    **options: Any,
) -> tuple[Any, ...]:
    """Runs one node, by default as the newest opset of the package `onnx` defines it.

    `inputs` has an array, or a list of arrays, for each input that the node does not leave out.
    `outputs_info` is not needed, since the types and shapes follow from the inputs.
    """
    feeds = _name_inputs(inputs, [name for name in node.input if name])
    graph = helper.make_graph(
        [node],
        node.op_type,
        [_declare(name, value) for name, value in feeds.items()],
        [helper.make_empty_tensor_value_info(name) for name in node.output if name],
    )
    opsets = {node.domain: 1, "": opset_version or onnx.defs.onnx_opset_version()}
    imports = [helper.make_opsetid(domain, version) for domain, version in opsets.items()]
    return run_model(helper.make_model(graph, opset_imports=imports), feeds, device, **options)


def _name_inputs(inputs: Any, names: Sequence[str]) -> Mapping[str, Any]:
    if isinstance(inputs, Mapping):
        return inputs
    values = inputs if isinstance(inputs, list | tuple) else [inputs]
    if len(values) != len(names):
        raise InvalidInput(f"{len(values)} inputs were given for the {len(names)} of {names}")
    return dict(zip(names, values, strict=True))


def _declare(name: str, value: Any) -> onnx.ValueInfoProto:
    if isinstance(value, list) and value and isinstance(value[0], np.ndarray):
        code = helper.np_dtype_to_tensor_dtype(value[0].dtype)
        return helper.make_tensor_sequence_value_info(name, code, None)
    array = np.asarray(value)
    code = helper.np_dtype_to_tensor_dtype(array.dtype)
    return helper.make_tensor_value_info(name, code, array.shape)
