"""The encoders and readouts that have a name. Importing this loads no deep-learning library.

A readout turns a network's features into an embedding. A new pooling is a class in `readouts/pooling.py` and a row of
READOUTS. The row's key is then a setting, as in `dinov2@found`.
"""

from typing import NamedTuple

from bus_core.formats.encoder import Backbone

BACKBONES = {
    "cnn": Backbone(family="cnn", architecture="cnn", description="a three-block CNN trained from scratch"),
    "resnet18": Backbone(
        family="staged",
        architecture="resnet18",
        description="ResNet-18 pretrained on ImageNet",
        hub="timm/resnet18.a1_in1k",
        licence="Apache-2.0",
    ),
    "mae": Backbone(
        family="vit",
        architecture="vit_base_patch16_224",
        description="ViT-B/16 pretrained on ImageNet as a masked autoencoder",
        hub="facebook/vit-mae-base",
        revision="25b184bea5538bf5c4c852c79d221195fdd2778d",
        licence="Apache-2.0 on the hub, CC BY-NC 4.0 in the authors' repository",
    ),
    "dino": Backbone(
        family="vit",
        architecture="vit_small_patch8_224",
        description="ViT-S/8 pretrained with DINO",
        hub="timm/vit_small_patch8_224.dino",
        patch=8,
        licence="Apache-2.0",
    ),
    "ijepa": Backbone(
        family="vit",
        architecture="vit_huge_patch14_gap_224",
        description="ViT-H/14 pretrained on ImageNet with I-JEPA",
        hub="facebook/ijepa_vith14_1k",
        depth=32,
        patch=14,
        licence="CC BY-NC 4.0",
    ),
    "dinov2": Backbone(
        family="vit",
        architecture="vit_small_patch14_dinov2",
        description="ViT-S/14 pretrained with DINOv2",
        hub="facebook/dinov2-small",
        revision="ed25f3a31f01632728cabb09d1542f84ab7b0056",
        patch=14,
        licence="Apache-2.0",
    ),
    "dinov2-base": Backbone(
        family="vit",
        architecture="vit_base_patch14_dinov2",
        description="ViT-B/14 pretrained with DINOv2",
        hub="facebook/dinov2-base",
        revision="f9e44c814b77203eaa57a6bdbbd535f21ede1415",
        patch=14,
        licence="Apache-2.0",
    ),
}

HANDCRAFTED = {
    "clinical": "ten shape and texture features of the outlined lesion",
    "hog": "histograms of oriented gradients of the whole scan, in grey and resized to 224 x 224 pixels",
}
"""The MEASUREMENTS of `inputs/steps.py` that are encoders."""


class ReadoutKind(NamedTuple):
    readout: str
    """`module:Class`, within `readouts/`."""
    description: str = ""
    """`{blocks}` says what is fine-tuned. With a finder, the words "the lesion that a small network finds" follow."""
    learns: bool = False
    """Whether each fold fits weights of its own."""
    uses_labels: bool = False
    finder: str = ""
    """The class of `segmentation/finder.py` whose mask the readout pools with."""
    reads_patches: bool = False
    """Whether it pools the patch tokens of a transformer's middle layers, in place of running the final block."""


READOUTS = {
    "tuned": ReadoutKind("base:FineTuned", "{blocks}", learns=True, uses_labels=True),
    "frozen": ReadoutKind("base:Readout", "frozen"),
    "lesion": ReadoutKind(
        "pooling:LesionPooling",
        "frozen, joined with the mean token inside and around",
        learns=True,
        finder="LocalFinder",
    ),
    "found": ReadoutKind(
        "pooling:FoundPooling",
        "{blocks}, and its tokens averaged inside, around and on the rim of",
        learns=True,
        finder="GlobalFinder",
        reads_patches=True,
    ),
}
COLUMN = ReadoutKind("column:Column", learns=True)
