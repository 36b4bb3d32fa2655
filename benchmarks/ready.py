"""Rebuilds `ready:breast`, and measures the figures of docs/ready.md. Studies go into the present folder's store.

    python -m benchmarks.ready build USG UCLM       # trains the model, and writes bus_core/ready/breast
    python -m benchmarks.ready measure BUSI BUS_UC  # scores two unseen hospitals, and adds the figures to the card
    python -m benchmarks.ready others               # photographs, CT and MR
    python -m benchmarks.ready size USG UCLM        # the diameter on USG, from a finder of UCLM alone

Each word in capitals is a dataset's name or folder. Further folders with normal scans of BUSI may follow BUS_UC.
`measure` also writes each scan's answer to BUSI.csv and BUS-UC.csv.
"""

import shutil
import sys
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import pandas as pd
import pydicom
import skimage

from bus_core import BusError, StudyConfig, load_cohort, load_model, predict, promote, read_study, run_study
from bus_core.config import DataOptions
from bus_core.data.cohort import read_cohort
from bus_core.data.images.reading import read_image
from bus_core.encoders.job import prepare_parts
from bus_core.evaluation.decision import rate
from bus_core.formats.model_files import ModelFiles
from bus_core.model.card import model_card
from bus_core.model.promotion.screening import lesion_figures
from bus_core.segmentation.maps import longest_diameter
from bus_core.study.job import compute
from bus_core.study.plan import make_plan
from bus_core.thresholds.figures import auc_estimate, estimate, rates
from bus_core.tracking.download import stored_model
from bus_core.utils.folders import READY
from bus_core.utils.folders import READY_FOLDER as FOLDER

UNSEEN = "never seen"
METHOD = (
    f' The figures marked "{UNSEEN}" are those of the whole model, at hospitals that gave it no scan. There, a cancer '
    "without a decision or with no lesion found counts as missed. Earlier results at both hospitals were known when "
    "the recipe was chosen, and when the rules for no lesion found and no decision were revised."
)


def recipe(*data: str, **changes: object) -> StudyConfig:
    """`best` with the larger DINOv2."""
    changes |= {"name": READY, "experiment": "ready", "data": data, "encoders": ["dinov2-base@found"]}
    return StudyConfig.model_validate(read_study("best").model_dump(exclude_unset=True) | changes)


def write_card() -> None:
    (FOLDER / "MODEL_CARD.md").write_text(model_card(load_model(READY)), encoding="utf-8")


def build(usg: str, uclm: str) -> None:
    promoted = promote(name="ready", run=run_study(recipe(usg, uclm)).run_id)
    print(promoted.summary)
    with stored_model(promoted.uri) as stored:
        files = ModelFiles.read(stored.folder)
    study = files.manifest.study.model_copy(update={"run_id": "", "command": "python -m benchmarks.ready build"})
    shutil.rmtree(FOLDER, ignore_errors=True)
    replace(files, manifest=files.manifest.model_copy(update={"study": study}), record=None).write(FOLDER, False)
    write_card()


def measure(busi: str, bus_uc: str, *more_normal: str) -> None:
    model, figures = load_model(READY), []
    for name, data, more in (("BUSI", busi, more_normal), ("BUS-UC", bus_uc, ())):
        cohort = load_cohort(data)
        normal = [
            *cohort.normal,
            *(scan for folder in more for scan in read_cohort(folder, DataOptions(), False).normal),
        ]
        scans = [*cohort.scans, *normal]
        table = predict(model, [scan.file for scan in scans])
        table = table.assign(label=[scan.label for scan in scans], group=[scan.group for scan in scans])
        table.to_csv(f"{name}.csv", index=False)
        lesions = table[table["label"] >= 0]
        called = lesions.assign(probability=1.0 * (lesions["decision"] == "malignant"))
        own = [auc_estimate(lesions), *rates(called, 0.5)]
        check = table.assign(score=table["lesion_score"], normal=table["label"] < 0, positive=table["label"] == 1)
        own += lesion_figures(check, model.manifest.lesion_cut, "malignant")
        withheld = rate(table["decision"].fillna("") == "", table["group"])
        own.append(estimate("share of scans without a decision", withheld.value, withheld.low, withheld.high))
        figures += [figure.model_copy(update={"name": f"{name} ({UNSEEN}): {figure.name}"}) for figure in own]
        print(name, pd.crosstab(table["label"], table["decision"]), sep="\n")
    print("\n".join(f"{figure.name}: {figure}" for figure in figures))
    figures += [figure for figure in model.measured.figures if UNSEEN not in figure.name]
    method = model.measured.method.removesuffix(METHOD) + METHOD
    measured = model.measured.model_copy(update={"figures": figures, "method": method})
    manifest = model.manifest.model_copy(update={"measured": measured})
    (FOLDER / "model.json").write_text(manifest.model_dump_json(), encoding="utf-8")
    write_card()


def others() -> None:
    """A DICOM file's header already tells its modality, so its pixels are also scored alone."""
    pictures = (Path(skimage.__file__).parent / "data").iterdir()
    scans = {file.name: file for file in pictures if file.suffix in (".png", ".jpg")}
    for file in (Path(pydicom.__file__).parent / "data/test_files").glob("*.dcm"):
        if pydicom.dcmread(file, force=True, stop_before_pixels=True).get("Modality") in ("CT", "MR"):
            with suppress(BusError):  # An unreadable file gets no decision either.
                scans |= {f"{file.name}, pixels": read_image(file), file.name: file}
    model = load_model(READY)
    answers = {name: model.predict(scan) for name, scan in sorted(scans.items())}
    print("\n".join(f"{name}: {answer.withheld or answer.decision.upper()}" for name, answer in answers.items()))
    print(f"{sum(bool(answer.decision) for answer in answers.values())} of {len(answers)} got a decision.")


def size(usg: str, uclm: str) -> None:
    """One fold of the recipe, which tests USG. A lesion without an outline counts with the diameter 0."""
    plan = make_plan(recipe(usg, uclm, protocol="leave-source-out"))
    (job,) = (job for job in plan.jobs if job.scans["source"].iloc[job.fold.test[0]] == "breast-lesions-usg")
    prepare_parts(plan.cohort, job.encoder.parts)
    found, errors = compute(job).found, []
    for scan in (scan for scan in plan.cohort.scans if scan.id in found):
        mask = scan.mask()
        outline = cv2.resize(found[scan.id], mask.shape[::-1], interpolation=cv2.INTER_LINEAR) > 127
        errors.append(abs(longest_diameter(outline) - longest_diameter(mask)) * scan.pixel_size_mm)
    print(f"Of {len(errors)} lesions, {np.sum(np.array(errors) > 5)} are off by over 5 mm.")
    print(f"The median error is {np.median(errors):.2f} mm.")


if __name__ == "__main__":
    {"build": build, "measure": measure, "others": others, "size": size}[sys.argv[1]](*sys.argv[2:])
