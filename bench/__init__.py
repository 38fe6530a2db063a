"""Lamina against other inference engines, on the same models. `scripts/bench` runs it."""

import os
import sys

# These report usage over the network unless told not to, before they are imported.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]

# NumPy's own workers would compete with the engine that is being timed.
os.environ["OPENBLAS_NUM_THREADS"] = "1"
