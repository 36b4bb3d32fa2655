"""The usual ways to write headers, splits, folds and BI-RADS categories."""

import re
from functools import lru_cache
from itertools import product

from bus_core.data.cells import is_missing, plain, spelling
from bus_core.data.entry import TEST, TRAIN, UNUSED, VALIDATION


def _joined(*words: str) -> list[str]:
    return [" ".join(parts).strip() for parts in product(*(choices.split("|") for choices in words))]


HEADERS = {
    "file": ["file", "file name", "file path", "path", "image", "image name", "image file",
             "image filename", "image path", "img", "scan"],
    "label": ["label", "class", "classification", "diagnosis", "pathology", "target", "ground truth"],
    "patient": [*_joined("|anon|anonymized|anonymised", "patient|subject|participant",
                         "|id|no|nr|num|number|code|key|uid|identifier|name"),
                "pat id", "pid", "case", "case id", "mrn"],
    "lesion": ["lesion", *_joined("lesion|nodule|mass|tumor|tumour", "id|no|nr|number")],
    "mask": ["mask", "masks", "mask file", "mask filename", "mask path", "segmentation"],
    "box": ["box", "bbox", "bounding box"],
    "split": ["split", "data split", "split name", "train test", "train test split", "train val test",
              "set", "subset", "partition", "dataset", "cohort", "group", "phase", "usage"],
    "fold": ["fold", "k fold", "cv fold", "test fold", "fold id", "fold no", "fold number"],
    "source": ["source", "site", "hospital", "centre", "center", "institution", "dataset"],
    "birads": ["birads", "birads category", "birads score"],
    "device": ["device", "scanner", "machine"],
    "date": ["date", *_joined("study|scan|exam|examination|acquisition", "date"), "date of exam", "date of scan"],
}  # fmt: skip

LIKELY_HEADERS = {
    "file": r"(?!.*(mask|seg)).*(file|image|img|path$|picture|bild)",
    "label": r"(?!.*rads).*(malig|benign|cancer|label|class|diagnos|patholog|histolog|outcome|result|befund)",
    "patient": r"(?!.*(age|sex|gender|birth|weight|height)).*(patient|subject|person|mrn|studyid|accession)",
    "mask": r".*(mask|segment|contour)",
    "split": r".*(split|partition|istest|istrain|holdout)",
    "fold": r".*fold(?!er)",
    "birads": r".*birads",
}
"""Headers that are suggested for a column, and never taken without being asked for."""

SPLITS = {
    TRAIN: r"tr|train(ing)?(and)?(val(id(ation)?)?)?|development|derivation",
    VALIDATION: r"(internal)?val(id|idate|idation)?|dev|tune|tuning",
    TEST: r"(internal|external|locked|heldout|holdout)?test(ing)?|te|ts|holdout|heldout|external(validation)?",
    UNUSED: r"unused|exclude|excluded|ignore|none",
}

BODY_SITE = re.compile(
    r"((l|r|lt|rt|left|right|links|rechts|both|bilateral|breast|side|lobe|axilla|isthmus|upper|lower|inner|outer"
    r"|central|quadrant|(retro|sub|peri)areolar|[lr]?[ul][io]q|\d\d? ?o.?clock|\d\d?:\d\d)[\W_]*)+"
)


@lru_cache(2**12)
def split_name(cell: str) -> str:
    """TRAIN, VALIDATION, TEST or UNUSED; "" for anything else.

    >>> [split_name(cell) for cell in ("Training set", "val", "hold-out", "2")]
    ['train', 'validation', 'test', '']
    """
    word = re.sub(r"(data)?set$|(data|cohort|split)$", "", plain(cell))
    return next((name for name, pattern in SPLITS.items() if re.fullmatch(pattern, word)), "")


def fold_name(cell: str) -> str | None:
    """`Fold 02` is `2`. "" for a scan that no fold tests, and None for anything else."""
    if is_missing(cell) or spelling(cell) == "-1":
        return ""
    match = re.fullmatch(r"(?:fold|f|cv)?[ _-]?0*(\d{1,4}|[a-z])", spelling(cell))
    return match[1] if match else None


def birads_category(cell: str) -> str:
    """`BI-RADS 4A` is `4a`. Anything else is unknown: categories are published, and free text must not be."""
    match = re.fullmatch(r"(?:bi-? ?rads)?\W*([0-6]) ?([abc]?)", spelling(cell))
    return match[1] + match[2] if match else ""
