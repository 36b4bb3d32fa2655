"""The encoders that have a name. Importing this loads no deep-learning library."""

from typing import Literal

from bus_core.utils.strict import Strict

Family = Literal["cnn", "vit", "staged", "measured", "plugin"]
"""The module of this package that builds the encoder."""


class Backbone(Strict):
    family: Family
    architecture: str
    """A timm architecture, a plug-in's class or, in the family `measured`, the preprocessing that is the embedding."""
    description: str
    hub: str = ""
    """The Hugging Face repository that holds `model.safetensors`."""
    file: str = ""
    """A checkpoint on this machine, used instead of the hub."""
    licence: str = ""
    mean: tuple[float, float, float] = (0.485, 0.456, 0.406)
    std: tuple[float, float, float] = (0.229, 0.224, 0.225)
    saw: tuple[str, ...] = ()
    """Sources that were part of its pretraining."""
    depth: int = 12
    patch: int = 16
    """A vision transformer's number of layers, and the side of its patches in pixels."""
    fixed_size: int = 0
    """The only side that a model such as Swin accepts."""

    @property
    def is_pretrained(self) -> bool:
        return bool(self.hub or self.file)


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
    "clinical": Backbone(
        family="measured",
        architecture="clinical",
        description="ten shape and texture features of the outlined lesion",
    ),
    "hog": Backbone(
        family="measured",
        architecture="hog",
        description="histograms of oriented gradients of the whole scan, in grey and resized to 224 x 224 pixels",
    ),
}
