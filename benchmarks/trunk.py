"""A vision transformer's trunk against OpenVINO, in float32 and in bfloat16, and what each does to the mean token.

pip install --no-deps --target PEER openvino    # Without its dependencies, it has no telemetry.
PYTHONPATH=PEER python -m benchmarks.trunk ENCODER DATA...
"""

import sys
import time
from collections.abc import Callable
from functools import partial
from timeit import timeit

import numpy as np
import torch
from torch import Tensor

from bus_core.config import StudyConfig, listed
from bus_core.data.cohort import load_cohort
from bus_core.encoders.inputs.pictures import whole
from bus_core.encoders.names import resolve_encoder
from bus_core.encoders.networks.cpu import CPU_BATCH, on_all_cores
from bus_core.encoders.networks.vit import Vit
from bus_core.runtime import Device
from bus_core.utils.machine import tune_memory

SCANS, ROUNDS = 32, 7
Runner = Callable[[Tensor], np.ndarray]
"""From pictures to the mean patch token of the trunk's last block."""


def pictures(data: list[str], count: int) -> Tensor:
    return torch.from_numpy(np.stack([whole(scan.pixels()) for scan in load_cohort(data).scans[:count]]))


def network(name: str) -> Vit:
    part = resolve_encoder(name, StudyConfig()).parts[0]
    return part.blueprint.build(part.weights_file())


@torch.inference_mode()
def plain_seconds(name: str, scans: Tensor) -> float:
    """The seconds that timm's whole model takes for a scan, in float32 and in batches of 32."""
    vit = network(name)
    batches = vit.normalise(scans).split(32)
    vit.model(batches[0][:2])
    start = time.perf_counter()
    for batch in batches:
        vit.model(batch)
    return (time.perf_counter() - start) / len(scans)


def ours(vit: Vit, is_mixed: bool, scans: Tensor) -> np.ndarray:
    """As `FeatureCache.fill` runs it."""
    batches = [{"input": batch.numpy()} for batch in scans.split(CPU_BATCH)]
    features = on_all_cores(partial(vit.extract, device=Device("cpu", is_mixed)), batches)
    return torch.cat([(own["tokens"] * own["scale"] + own["mean"])[:, 1:].mean(1) for own in features]).numpy()


def peer(vit: Vit, precision: str) -> Runner:
    """The same blocks in OpenVINO, tuned for throughput."""
    import openvino

    class Trunk(torch.nn.Sequential):
        def forward(self, x: Tensor) -> Tensor:
            return self[0].forward_intermediates(x, [vit.layers[-1] - 2], stop_early=True, output_fmt="NLC")[1][0]

    example = torch.zeros(CPU_BATCH, 3, *vit.model.patch_embed.img_size)
    converted = openvino.convert_model(Trunk(vit.model), example_input=example, input=[example.shape])
    settings = {"PERFORMANCE_HINT": "THROUGHPUT", "INFERENCE_PRECISION_HINT": precision}
    queue, results = openvino.AsyncInferQueue(openvino.compile_model(converted, "CPU", settings)), {}
    queue.set_callback(lambda request, number: results.update({number: request.get_output_tensor().data.mean(1)}))

    def run(scans: Tensor) -> np.ndarray:
        results.clear()
        for number, batch in enumerate(vit.normalise(scans).split(CPU_BATCH)):
            queue.start_async([batch.numpy()], number)
        queue.wait_all()
        return np.concatenate([results[number] for number in sorted(results)])

    return run


def main(name: str, data: list[str]) -> None:
    tune_memory()
    vit, scans, exact = network(name), pictures(data, SCANS), None
    for precision in ("f32", "bf16"):
        runners = {"bus-graph": partial(ours, vit, precision == "bf16"), "OpenVINO": peer(vit, precision)}
        tokens = {title: run(scans) for title, run in runners.items()}  # This warms both up.
        # They take turns, so that a slow moment of the machine meets both.
        seconds = [[timeit(partial(run, scans), number=1) for run in runners.values()] for _ in range(ROUNDS)]
        medians = 1000 * np.median(seconds, axis=0) / len(scans)
        exact = tokens["bus-graph"] if exact is None else exact
        for (title, own), median in zip(tokens.items(), medians, strict=True):
            moved = np.linalg.norm(own - exact) / np.linalg.norm(exact - exact.mean(0))
            print(f"{title}, {precision}: {median:.1f} ms a scan; the token moves by {moved:.1%} of its spread")
        print(f"In {precision}, bus-graph takes {medians[0] / medians[1]:.2f} times as long as OpenVINO.", flush=True)


if __name__ == "__main__":
    main(sys.argv[1], listed(*sys.argv[2:]))
