"""Settings for every Python test: nothing is sent over the network, and nothing is left to luck."""

import os
import sys

from hypothesis import settings

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
os.environ.setdefault("LAMINA_CACHE_DIR", "none")
# OpenVINO reports usage only if it can import this.
sys.modules["openvino_telemetry"] = None

settings.register_profile("lamina", derandomize=True, deadline=None, database=None)
settings.load_profile("lamina")
