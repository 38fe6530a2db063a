"""What a session tells of its model."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, BinaryIO

from .._arrays import DType
from .._session import ValueInfo
from ._errors import InvalidProtobuf

# The numbers of fields in onnx.proto.
_VERSION, _GRAPH = 5, 7
_MODEL_TEXTS = {2: "producer_name", 4: "domain", 6: "description"}
_GRAPH_TEXTS = {2: "graph_name", 10: "graph_description"}
# Protobuf's wire types.
_VARINT, _DELIMITED = 0, 2
_FIXED_SIZES = {1: 8, 5: 4}


@dataclass
class NodeArg:
    """Each axis of `shape` is a size, a name or None. An unknown rank looks like a scalar."""

    name: str
    type: str
    shape: list[int | str | None]


@dataclass
class ModelMetadata:
    producer_name: str = ""
    graph_name: str = ""
    domain: str = ""
    description: str = ""
    graph_description: str = ""
    # ONNX Runtime's value for a file that states none.
    version: int = 2**63 - 1
    custom_metadata_map: dict[str, str] = field(default_factory=dict)


def tensor_type(dtype: DType | None) -> str:
    name = "undefined" if dtype is None else dtype.name
    return f"tensor({ {'float32': 'float', 'float64': 'double'}.get(name, name) })"


def node_arg(value: ValueInfo, sizes: Mapping[Any, int]) -> NodeArg:
    kind, shape = tensor_type(value.dtype), [sizes.get(axis, axis) for axis in value.shape or ()]
    if value.sequence:
        kind, shape = f"seq({kind})", []
    return NodeArg(value.name, f"optional({kind})" if value.optional else kind, shape)


def read_metadata(file: BinaryIO) -> ModelMetadata:
    """All but the custom map, which the engine has. Nodes and weights are stepped over."""
    metadata = ModelMetadata()

    def read(end: int, texts: Mapping[int, str]) -> None:
        for number, wire_type, value in _fields(file, end):
            if wire_type == _DELIMITED and number in texts:
                setattr(metadata, texts[number], file.read(value).decode(errors="replace"))
            elif texts is _MODEL_TEXTS and (number, wire_type) == (_GRAPH, _DELIMITED):
                read(file.tell() + value, _GRAPH_TEXTS)
            elif texts is _MODEL_TEXTS and (number, wire_type) == (_VERSION, _VARINT):
                metadata.version = value

    size = file.seek(0, os.SEEK_END)
    file.seek(0)
    read(size, _MODEL_TEXTS)
    return metadata


def _fields(file: BinaryIO, end: int) -> Iterator[tuple[int, int, int]]:
    """Each field's number, wire type, and value or length, with the file at its content."""
    while file.tell() < end:
        number, wire_type = divmod(_varint(file), 8)
        value = _varint(file) if wire_type in (_VARINT, _DELIMITED) else _FIXED_SIZES.get(wire_type)
        if number == 0 or value is None:
            raise _not_onnx()
        following = file.tell() + (0 if wire_type == _VARINT else value)
        if following > end:
            raise _not_onnx()
        yield number, wire_type, value
        file.seek(following)


def _varint(file: BinaryIO) -> int:
    value = 0
    for shift in range(0, 64, 7):
        if not (byte := file.read(1)):
            break
        value |= (byte[0] & 127) << shift
        if byte[0] < 128:
            return value
    raise _not_onnx()


def _not_onnx() -> InvalidProtobuf:
    return InvalidProtobuf("the model is not an ONNX file, or is cut short")
