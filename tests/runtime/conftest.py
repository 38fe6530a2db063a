import onnx.parser
import pytest

import lamina


@pytest.fixture(params=["cpu", "reference"])
def backend(request):
    return request.param


@pytest.fixture
def load(backend):
    """A session for a graph in ONNX's text syntax."""

    def load(text, opset=21, **options):
        model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : {opset}]>' + text)
        return lamina.Session(model.SerializeToString(), **{"backend": backend, **options})

    return load
