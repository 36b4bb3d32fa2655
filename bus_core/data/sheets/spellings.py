"""The usual ways to write headers, labels, splits, folds and BI-RADS categories."""

import re
from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import product

from bus_core.config import CLASSES, DataOptions
from bus_core.data.sheets.cells import is_missing, plain, spelling, words
from bus_core.errors import BusError

TRAIN, VALIDATION, TEST, UNUSED = "train", "validation", "test", "unused"

NORMAL, NO_CLASS = "normal", "unlabelled"
WORDS = {
    **dict.fromkeys(["benign", "benigne", "benigno", "benigna", "b"], CLASSES[0]),
    **dict.fromkeys(["malignant", "malign", "maligne", "maligno", "maligna", "malignancy", "cancer", "m"], CLASSES[1]),
    **dict.fromkeys(["unlabelled", "unlabeled", "na", "n/a", "#n/a", "nan", "null", "-", "?"], NO_CLASS),
    NORMAL: NORMAL,
}


def _joined(*words: str) -> list[str]:
    return [" ".join(parts).strip() for parts in product(*(choices.split("|") for choices in words))]


HEADERS = {
    "file": ["file", "file path", "image path", "path", "file name", "image filename", "image file", "image name",
             "image", "img", "scan"],
    "label": ["label", "class", "classification", "diagnosis", "pathology", "target", "ground truth"],
    "patient": [*_joined("|anon|anonymized|anonymised", "patient|subject|participant",
                         "|id|no|nr|num|number|code|key|uid|identifier|name|mrn"),
                "pat id", "pid", "mrn", "case id", "case"],
    "lesion": [*_joined("lesion|nodule|mass|tumor|tumour", "id|no|nr|number"), "lesion"],
    "mask": ["mask", "masks", "mask file", "mask filename", "mask path", "segmentation"],
    "box": ["box"],
    "box_xywh": ["box xywh"],
    "split": ["split", "data split", "split name", "train test", "train test split", "train val test",
              "set", "subset", "partition", "dataset", "cohort", "group", "phase", "usage"],
    "fold": ["fold", "k fold", "cv fold", "test fold", "fold id", "fold no", "fold number"],
    "source": ["source", "hospital", "centre", "center", "institution", "site", "dataset"],
    "birads": ["birads", "birads category", "birads score"],
    "device": ["device", "scanner", "machine"],
    "date": ["date", *_joined("study|scan|exam|examination|acquisition", "date"), "date of exam", "date of scan"],
    "pixel_size_mm": ["pixel_size_mm", "pixel spacing mm", "mm per pixel"],
}  # fmt: skip
"""The spellings of each column's header. Of two in one sheet, the earlier is used."""

PATIENT_HEADER = re.compile(
    r"(?!.*(age|sex|gender|birth|weight|height|position|history|status|type|consent|group))"
    r"(.*(pa[tcz]ient|subject|person|mrn|studyid|accession|(record|hospital|chart|nhs)(n[or]|num))|pt(id|n)|.*stname)"
)
ID_HEADER = re.compile(r".*(\b(u?id|no|nr|num|code|key|(sur)?name|hash)|number|nummer)$")
MEASURE_HEADER = re.compile(
    r".*\b(age|alter|years?|date|time|created|size|width|height|weight|bmi|depth|diameter|area|[mc]m|px|[xy]|\w*rads"
    r"|score|grade|instance$|frames?|slice|image|view|class|category|label|reader|rater|annotator|device|scanner|probe"
    r"|site|location|clock|resolution|(histo|patho|diagnos|comment|descri|finding)\w*|icd|notes?|type)\b"
)
"""With the two above, this decides only which unused columns the user is asked about."""

SPLITS = {
    TRAIN: r"tr|train(ings?)?(and)?(val(id(ation)?)?)?|development|derivation|cv\d*|crossval(idation)?|fold\d+"
    r"|entra[iî]nement|entrenamiento|treino|训练集?",
    VALIDATION: r"(internal)?val(id|idate|idation|idierungs?|idaci[oó]n)?|eval(uation)?|dev|tune|tuning|验证集?",
    TEST: r"((in|ex)t(ernal)?|temporal|prospective|locked|h[eo]ldout)?test(ing)?((in|ex)t(ernal)?)?\d?"
    r"|te|ts|h[eo]ldout|external(val(idation)?)?\d?|prueba|teste|测试集?",
    UNUSED: r"unused|exclude|excluded|ignore|none",
}

BODY_SITE = re.compile(
    r"(?<![a-z])(left|right|[lr][tb]|breasts?|mamma|axilla|lobe|isthmus|quadrant|[lr]?[ul][io]q|o.?clock|links|rechts"
    r"|gauche|droite?|sein|izquierd[ao]|derech[ao]|sinistr[ao]|destr[ao]|esquerd[ao]|direit[ao]|[sd]x)(?![a-z])"
    r"|^[左右]|^[lr]$|\d:\d\d"
)
"""Tells a `site` in the body from a hospital."""


@lru_cache(2**12)
def split_name(cell: str) -> str:
    """TRAIN, VALIDATION, TEST or UNUSED; "" for anything else.

    >>> [split_name(cell) for cell in ("Training set", "val", "hold-out", "2")]
    ['train', 'validation', 'test', '']
    """
    word = re.sub(r"^images|((data)?set|data|daten|cohort|split|images?|imgs?|scans)(?=\d?$)", "", plain(cell))
    return next((name for name, pattern in SPLITS.items() if re.fullmatch(pattern, word)), "")


@lru_cache(2**8)
def split_in_title(title: str) -> str:
    """The part that a worksheet, file or folder is named after; "" if it is none, or both training and test.

    >>> [split_in_title(title) for title in ("Test set", "train_labels", "train-test labels", "TS")]
    ['test', 'train', '', '']
    """
    parts = {split_name(word) for word in (title, *words(title).split()) if len(word) > 2}
    return "" if {TRAIN, TEST} <= parts else next((part for part in (TEST, TRAIN, VALIDATION) if part in parts), "")


def name_of_test_set(written: str) -> str:
    """Tells several test sets apart. The name is published, so it holds only our own words.

    >>> [name_of_test_set(written) for written in ("Testing", "test_ext", "External validation 2")]
    ['test', 'external test', 'external test 2']
    """
    kinds = [
        kind
        for kind in ("internal", "external", "temporal", "prospective")
        if re.search(rf"\b({kind}|{kind[:3]}\b)", words(written))
    ]
    return " ".join([*kinds, TEST, *re.findall(r"(?<![\dA-Z])[\dA-Z]$", written)])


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


def label_meanings(written: Iterable[str], options: DataOptions, short: bool = True) -> dict[str, str]:
    """The class, `normal` or `unlabelled`, for each of one source's labels that has a meaning.

    Without `short`, `0`, `1`, `B`, `M` and `NA` have one only if the user has mapped them. With more than two classes,
    numbers always need a mapping: people number three classes in every order.
    """
    own = _own_spellings(options)
    meanings = {text: _look_up(text, own) for text in set(written)}
    usual = _usual_names(options.classes, in_use=set(meanings.values()))
    known = {word: usual[label] for word, label in WORDS.items() if label in usual and (short or len(word) > 4)}
    numbers = dict(zip("01", options.classes, strict=True)) if options.target.is_binary else {}
    # A user who maps 2 or 4a has another numbering, in which 1 may be negative. Then no number is assumed.
    if short and all(own[key] == numbers.get(key) for key in own if key[:1].isdecimal()):
        known |= numbers
    return {text: label for text in meanings if text and (label := meanings[text] or known.get(spelling(text)))}


def _own_spellings(options: DataOptions) -> dict[str, str]:
    names = {spelling(name): name for name in options.classes}
    targets = _usual_names(options.classes, in_use=set()) | names
    for ours in options.labels.values():
        if spelling(ours) not in targets:
            choices = ", ".join(dict.fromkeys([*options.classes, NORMAL, NO_CLASS]))
            raise BusError(f"A label cannot be mapped to '{ours}'. Choose from: {choices}.")
    return names | {spelling(theirs): targets[spelling(ours)] for theirs, ours in options.labels.items()}


def _look_up(text: str, own: dict[str, str]) -> str:
    """`BI-RADS 4A` is found under its own spelling, under `4a`, or under `4`."""
    category = birads_category(text)
    return next((own[key] for key in (spelling(text), category, category[:1]) if key and key in own), "")


def _usual_names(classes: Sequence[str], in_use: set[str]) -> dict[str, str]:
    """What `benign`, `malignant` and `normal` mean in this task.

    With two classes of other names they mean the negative and the positive one, unless the source has that class
    under its own name: beside `cyst` and `fibroadenoma`, `malignant` is a third kind.
    """
    meant = {name: WORDS.get(spelling(name), "") if len(name) > 1 else "" for name in classes}
    pairs = zip(CLASSES, classes, strict=True) if len(classes) == 2 else ()
    renamed = {usual: name for usual, name in pairs if not meant[name] and name not in in_use}
    return {NORMAL: NORMAL, NO_CLASS: NO_CLASS} | renamed | {usual: name for name, usual in meant.items() if usual}
