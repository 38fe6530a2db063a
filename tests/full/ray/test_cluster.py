"""`lamina.ray.Predictor` on a cluster of two nodes. `scripts/test --full ray` runs this."""

import os
import signal
import socket
import subprocess
from pathlib import Path

import numpy as np
import pytest

import lamina
from full.docs.pages import ROOT, block_with
from python import tiny_models

ROWS = 400

# Ray warns of its own deprecations and open files.
pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture(scope="module")
def ray():
    interfaces = [name for _, name in socket.if_nameindex()]
    assert not Path("/proc/net/route").read_text().splitlines()[1:], f"not isolated: {interfaces}"
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    import ray
    from ray.cluster_utils import Cluster

    small = {"object_store_memory": 100 << 20, "node_ip_address": "127.0.0.1"}
    cluster = Cluster()
    for _ in range(2):
        cluster.add_node(num_cpus=2, resources={"model": 1}, include_dashboard=False, **small)
    ray.init(address=cluster.address, _node_ip_address="127.0.0.1")
    yield ray
    ray.shutdown()
    cluster.shutdown()


def test_each_input_has_one_result_though_a_worker_is_killed(ray, tmp_path):
    path = tmp_path / "model.onnx"
    path.write_bytes(tiny_models.convolutions(layers=2))
    session = lamina.Session(path)
    path.unlink()
    images = np.random.default_rng(0).normal(size=(ROWS, 4, 8, 8)).astype("float32")
    obituary = tmp_path / "killed"

    class Mortal(lamina.ray.Predictor):
        def __call__(self, batch):
            results = super().__call__(batch)
            if ROWS // 2 in batch["id"] and not obituary.exists():
                obituary.write_text(str(os.getpid()))
                os.kill(os.getpid(), signal.SIGKILL)
            facts = {
                "node": ray.get_runtime_context().get_node_id(),
                "threads": self._session._options["threads"],
            }
            return results | {key: np.full(len(batch["id"]), fact) for key, fact in facts.items()}

    items = [{"id": number, "x": image} for number, image in enumerate(images)]
    rows = (
        ray.data.from_items(items, override_num_blocks=20)
        .map_batches(
            Mortal,
            fn_constructor_args=(session,),
            batch_size=8,
            compute=ray.data.ActorPoolStrategy(size=2),
            num_cpus=1,
            resources={"model": 1},
        )
        .take_all()
    )
    assert obituary.exists()
    assert sorted(row["id"] for row in rows) == list(range(ROWS))
    assert len({row["node"] for row in rows}) == 2
    assert {row["threads"] for row in rows} == {1}
    want = session.run({"x": images})["y"]
    for row in rows:
        np.testing.assert_allclose(row["y"], want[row["id"]], atol=1e-5)


def test_the_example_in_the_manual(ray, monkeypatch):
    monkeypatch.chdir(ROOT)
    names = {}
    exec(block_with("docs/scaling.md", "import ray"), names)
    rows = names["results"].take_all()
    assert sorted(row["id"] for row in rows) == list(range(100))
    assert {row["enlarged"].shape for row in rows} == {(3, 48, 64)}
