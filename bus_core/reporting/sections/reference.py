"""What the two papers printed. These are the only figures in a report that it did not compute."""

from collections.abc import Iterator

import pandas as pd

from bus_core.config import CLASSES
from bus_core.reporting.findings.context import Block, ReportContext
from bus_core.reporting.render import tables
from bus_core.reporting.render.tables import Table
from bus_core.reporting.render.wording import METRIC_TITLES

ENCODER_PAPER = pd.DataFrame(
    [
        ("CustomCNN", 0.8272, 0.7573, 0.7596, 0.7669, 0.7153, 0.6860),
        ("MAE ViT", 0.8515, 0.7890, 0.7851, 0.7924, 0.7530, 0.7296),
        ("ResNet-18", 0.8537, 0.7958, 0.8095, 0.7946, 0.7614, 0.7625),
        ("I-JEPA ViT", 0.8900, 0.8212, 0.8302, 0.8150, 0.7916, 0.7851),
        ("DINO ViT-S/8", 0.9094, 0.8509, 0.8640, 0.8517, 0.8237, 0.8152),
    ],
    columns=["encoder", "auc", "accuracy", "sensitivity", "specificity", "f1", "homophily"],
)
CLINICAL_PAPER = pd.DataFrame(
    [
        ("No threshold, one split", 208_981, 0.9583),
        ("Threshold 0.95, one split", 30_310, 0.9948),
        ("Threshold 0.95, five folds", 30_310, 0.9805),
    ],
    columns=["setting", "edges", "accuracy"],
)


def published_figures(context: ReportContext) -> Iterator[Block]:
    if not context.design.trains or context.classes != CLASSES or not context.facts.cohort.is_of_breast:
        return
    kinds = set(context.comparison.heads["kind"])
    if "gcn" in kinds:
        caption = (
            "For reference, not for comparison: Table 3 of “Analyzing Image Encoder Choices and Graph "
            "Homophily in GCN Frameworks for Breast Ultrasound Classification”. A GCN in the split context, "
            "on 6,619 scans of eight datasets, mean of three folds; its MAE was pretrained on ultrasound. "
            "It reports R² = 0.853 for accuracy against homophily, and no head without a graph."
        )
        columns = [tables.ENCODER, *tables.numbers(METRIC_TITLES | {"homophily": "Homophily"})]
        frame = ENCODER_PAPER.assign(origin="published, other data")
        yield Table("published_encoders", "Other data: the encoder paper", caption, frame, columns, published=True)
    if "ffn-gnn" in kinds:
        caption = (
            "For reference, not for comparison: Chowa et al. 2023, doi:10.1007/s00432-023-05464-w. Ten "
            "features on the 647 lesion scans of BUSI, with the paper's own splits; its threshold was "
            "chosen on test accuracy."
        )
        accuracy = tables.number("Accuracy", "accuracy", ".4f")
        columns = [tables.text("Setting", "setting"), tables.whole("Edges", "edges"), accuracy]
        title, frame = "Other data: the clinical-features paper", CLINICAL_PAPER.assign(origin="published, other data")
        yield Table("published_features", title, caption, frame, columns, published=True)
