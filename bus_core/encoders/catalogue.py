"""The encoders that have a name. Importing this loads no deep-learning library."""

from bus_core.formats.encoder import Backbone, Family

NETWORKS: dict[Family, str] = {"cnn": "cnn:Cnn", "vit": "vit:Vit", "staged": "staged:StagedNetwork"}
"""The class in `networks/` that runs each family."""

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
        patch=14,
        licence="Apache-2.0",
    ),
}

HANDCRAFTED = {
    "clinical": "ten shape and texture features of the outlined lesion",
    "hog": "histograms of oriented gradients of the whole scan, in grey and resized to 224 x 224 pixels",
}
"""The MEASUREMENTS of `inputs/steps.py` that are encoders."""
