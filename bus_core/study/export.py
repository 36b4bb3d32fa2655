"""`bus export`: a study's embeddings, graphs and splits as files, and those files as PyTorch Geometric's `Data`."""

import json
import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from safetensors.numpy import load, load_file, save_file

from bus_core.config import ReportOptions
from bus_core.errors import BusError, explaining_os_errors
from bus_core.formats.run import FORMAT, write_document
from bus_core.results.outcome import slug
from bus_core.targets import UNLABELLED
from bus_core.utils.folders import expanded
from bus_core.utils.outputs import replacing
from bus_core.utils.progress import say, track
from bus_core.utils.safe_csv import write_csv

if TYPE_CHECKING:
    from torch_geometric.data import Data

INDEX = "graphs.json"
MASKS = {"train": "train_mask", "validation": "val_mask", "test": "test_mask"}


@explaining_os_errors()
def export(out: str | os.PathLike[str], **options: Any) -> Path:
    """Write the embeddings, graphs and splits of every method in a study's report, for `load_graph`.

    Args:
        out: The folder. Only its `scans.csv` holds file names.
        **options: `experiment`, and `run`: the id of a study's run, if the latest study is not the one meant.

    Returns:
        The folder.

    Example:
        load_graph(export("graphs"), "dinov2@frozen", "gcn", fold=1)
    """
    from bus_core.data.locations import known_scans
    from bus_core.tracking.reading import read_comparison
    from bus_core.tracking.tracker import connect

    request = ReportOptions.checked(options, "The options")
    tracker = connect(request.experiment, beside_run=request.run)
    recorded = read_comparison(tracker, request.run)
    comparison, methods = recorded.comparison, list[dict[str, Any]]()
    if comparison.facts.protocol == "external" or not recorded.attempts:
        raise BusError("That run holds no embeddings. Name a study with finished jobs with --run.")
    heads = comparison.heads.set_index(["encoder", "head"])
    scans, target = comparison.scans, comparison.facts.cohort.target
    with tracker.explaining(), replacing(expanded(out), "export") as folder:
        for number, attempt in track(list(enumerate(recorded.attempts)), "Exporting"):
            head = heads.loc[attempt.encoder, attempt.head]
            own = comparison.predictions.query("encoder == @attempt.encoder and head == @attempt.head")
            graphs = []
            for fold, run in attempt.finished.items():
                nodes = f"nodes-{run.info.run_id}.safetensors"
                if not (folder / nodes).exists():
                    stored = load(tracker.download(run, "embeddings.safetensors"))
                    kept = {name: stored[name] for name in ("embeddings", "unlabelled", *MASKS) if name in stored}
                    save_file(kept | {"labels": scans["label"].to_numpy(np.int64)}, folder / nodes)
                for context in own["context"].unique():
                    edges = f"edges-{number}-{context}-{fold}.safetensors" if head["uses_graph"] else ""
                    if edges:
                        artifact = f"graphs/{slug(attempt.head)}-{context}.safetensors"
                        (folder / edges).write_bytes(tracker.download(run, artifact))
                    graphs.append({"fold": fold, "context": context, "nodes": nodes, "edges": edges})
            unlabelled = attempt.study.unlabelled if "graph" in (head["fitted_settings"] or {}) else []
            names = {"encoder": attempt.encoder, "head": attempt.head}
            methods.append(names | {"unlabelled": unlabelled, "graphs": graphs})
        write_document(folder / INDEX, {"classes": target.classes, "scans": scans["scan"].tolist(), "methods": methods})

        further = pd.DataFrame({"scan": sorted({scan for method in methods for scan in method["unlabelled"]})})
        table = pd.concat([scans.assign(label=scans["label"].map(target.name_of)), further], ignore_index=True)
        files_of: dict[str, str] = {}
        for run_id in dict.fromkeys([recorded.anchor.info.run_id, *(a.study.facts.run_id for a in recorded.attempts)]):
            local = known_scans(set(table["scan"]) - files_of.keys(), run_id)
            files_of |= {scan: str(one.file) for scan, one in local.items()}
        write_csv(table.assign(file=table["scan"].map(files_of)), folder / "scans.csv")
    say(f"Only {expanded(out) / 'scans.csv'} names files. Leave it out when you share the folder.")
    return expanded(out)


@explaining_os_errors()
def load_graph(folder: str | os.PathLike[str], encoder: str, head: str, fold: int, context: str = "") -> "Data":
    """The graph that a head used in one fold, from a folder that `export` wrote.

    Args:
        folder: That folder.
        encoder: Its name in the report.
        head: Its name in the report. A head without a graph gives no edges.
        fold: Counted from 1.
        context: `single`, `split` or `joint`; if not given, the first that results.csv lists for the head.

    Returns:
        `x` (nodes, width), the embeddings before z-scoring; `y` (nodes,), with -1 for a scan without a label;
        `edge_index` (2, messages) and `edge_weight`; `train_mask`, `val_mask` and `test_mask`; `scan`, each node's id;
        and `classes`. In the context `single`, messages go to validation and test scans, and none come from them.

    Example:
        data = load_graph("graphs", "dinov2@frozen", "gcn", fold=1, context="single")
    """
    import torch
    from torch_geometric.data import Data

    path = expanded(folder)
    if not (path / INDEX).is_file():
        raise BusError(f"{path} has no {INDEX}. Write the folder with `bus export --out {path}`.")
    index = json.loads((path / INDEX).read_bytes())
    if index["format"] > FORMAT:
        raise BusError(f"{path} is in format {index['format']}, which needs a newer bus-graph. Upgrade.")
    method = _having(_having(index["methods"], "encoder", encoder), "head", head)[0]
    graphs = _having(method["graphs"], "fold", fold)
    graph = _having(graphs, "context", context or graphs[0]["context"])[0]

    nodes, ids = load_file(path / graph["nodes"]), index["scans"] + method["unlabelled"]
    x = np.vstack([nodes["embeddings"], nodes["unlabelled"]]) if method["unlabelled"] else nodes["embeddings"]
    arrays = {"x": x, "y": np.pad(nodes["labels"], (0, len(method["unlabelled"])), constant_values=UNLABELLED)}
    arrays |= {mask: np.isin(np.arange(len(ids)), nodes[split]) for split, mask in MASKS.items()}
    stored = load_file(path / graph["edges"]) if graph["edges"] else {}
    arrays["edge_index"], arrays["edge_weight"] = _messages(stored, graph["context"])
    return Data(**{name: torch.tensor(values) for name, values in arrays.items()}, scan=ids, classes=index["classes"])


def _having(rows: list[dict[str, Any]], field: str, value: object) -> list[dict[str, Any]]:
    if not (found := [row for row in rows if row[field] == value]):
        known = ", ".join(dict.fromkeys(str(row[field]) for row in rows))
        raise BusError(f"The export has no {field} {value!r} here. Choose from: {known}.")
    return found


def _messages(stored: dict[str, np.ndarray], context: str) -> tuple[np.ndarray, np.ndarray]:
    """Each message's sender and receiver, and its weight. In `joint`, the training graph is the whole graph."""
    if stored and "train" not in stored:
        raise BusError("This older study stored only a part of its joint graph. Repeat the study, and export it again.")
    pairs, weights = [np.empty((2, 0), np.int64)], [np.empty(0, np.float32)]
    for split in stored.keys() & {"train"} if context == "joint" else [name for name in MASKS if name in stored]:
        edges = stored[split]
        directions = [edges] if context == "single" and split != "train" else [edges, edges[::-1]]
        pairs += directions
        weights += [stored.get(f"{split}_weights", np.ones(edges.shape[1], np.float32)) for _ in directions]
    return np.hstack(pairs), np.concatenate(weights)
