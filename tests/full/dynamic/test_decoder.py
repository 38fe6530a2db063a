"""The benchmark's decoder, whose cache of keys and values grows with every token."""

import pytest
from bench.models import decoder_file, prompt
from bench.shapes import TOKENS, generate, load_decoder

pytestmark = pytest.mark.filterwarnings("ignore:::torch", "ignore::DeprecationWarning")


@pytest.mark.parametrize("threads", [1, 2])
def test_streams_give_onnx_runtimes_tokens(threads):
    ours, theirs = (load_decoder(engine, decoder_file(), threads) for engine in ("lamina", "ort"))
    # The second text meets the plans that the first has left.
    for prompt_length in (8, 1):
        want = generate(theirs(), prompt_length, TOKENS).output.tolist()
        assert len(set(want)) > 20, "a text that repeats itself proves little"
        assert generate(ours(), prompt_length, TOKENS).output.tolist() == want


def test_logits_and_cache_match_onnx_runtime(check_outputs):
    series = [prompt(8), prompt(1, past=8), prompt(1, past=199), prompt(5, past=30, batch=3)]
    check_outputs(decoder_file(), series)


@pytest.mark.parametrize(("length", "past"), [(64, 0), (1, 100)])
def test_runs_on_tuned_kernels(length, past, check_tuned):
    check_tuned(decoder_file(), prompt(length, past))
