"""Encoders as formats 1 and 2 stored them. tests/release checks the scores of whole projects."""

import pytest

from bus_core.encoders.parts import EncoderSpec
from bus_core.formats.encoder import EncoderSchema

VIT = {"family": "vit", "architecture": "vit_small_patch14_dinov2", "description": "DINOv2", "hub": "a/b", "patch": 14}


def old_part(family, architecture, view, mode="frozen", weights="", **more):
    backbone = {"family": family, "architecture": architecture, "description": ""}
    return {"backbone": backbone, "mode": mode, "view": view, "weights": weights} | more


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (old_part("measured", "hog", "hog"), {"kind": "handcrafted", "features": "hog"}),
        (old_part("measured", "table", "table", source="e.csv", size=224), {"kind": "table", "file": "e.csv"}),
        (old_part("measured", "column", "column", "column", source="age"), {"kind": "column", "header": "age"}),
        (
            old_part("plugin", "mine:Net", "crop", weights="key", size=96, variants=2, layers=[], source=""),
            {"kind": "plugin", "class_name": "mine:Net", "view": "crop", "weights": "key", "size": 96, "variants": 2},
        ),
        (
            old_part("", "", "clean", "found", "a", backbone=VIT, layers=[5, 6], source=""),
            {
                "kind": "network",
                "backbone": VIT,
                "readout": "found",
                "layers": [5, 6],
                "view": "clean",
                "weights": "a",
            },
        ),
    ],
)
def test_an_earlier_part_gets_its_kind_and_is_stored_as_plain_data(old, new):
    document = {"name": "encoder", "parts": [old]}
    upgrade = EncoderSchema.upgrade
    assert upgrade(document) == upgrade(upgrade(document)) == {"name": "encoder", "parts": [new]}
    spec = EncoderSpec.model_validate(document)
    assert spec.model_dump() == EncoderSchema.model_validate(document).model_dump()
    assert EncoderSpec.model_validate_json(spec.model_dump_json()) == spec
