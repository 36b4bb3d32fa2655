"""From labels as they are written to the two classes of the task."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import replace

from bus_core.config import CLASSES, DataOptions
from bus_core.data.cells import plain, spelling
from bus_core.data.entry import NORMAL, Entry, Status
from bus_core.data.sources.spellings import birads_category
from bus_core.errors import BusError

WORDS = {
    **dict.fromkeys(["benign", "benigne", "benigno", "benigna", "b"], CLASSES[0]),
    **dict.fromkeys(["malignant", "malign", "maligne", "maligno", "maligna", "cancer", "m"], CLASSES[1]),
    NORMAL: NORMAL,
}
NO_LABEL = ("", "na", "nan", "null")


def label_meanings(written: Iterable[str], options: DataOptions, short: bool = True) -> dict[str, str]:
    """The class, or `normal`, of each of one source's labels that has a meaning.

    Without `short`, `0`, `1`, `B` and `M` have one only if the user has mapped them.
    """
    own = _own_spellings(options)
    meanings = {text: _look_up(text, own) for text in set(written)}
    usual = _usual_names(options.classes, in_use=set(meanings.values()))
    known = {word: usual[label] for word, label in WORDS.items() if label in usual and (short or len(word) > 1)}
    numbers = dict(zip("01", options.classes, strict=True))
    # Whoever maps 2 or 4a counts in another way: 1 may then be negative, so no number is assumed.
    if short and all(own[key] == numbers.get(key) for key in own if key[:1].isdecimal()):
        known |= numbers
    return {text: label for text in meanings if (label := meanings[text] or known.get(spelling(text)))}


def read_labels(entries: list[Entry], options: DataOptions) -> tuple[list[Entry], str]:
    """One source's entries with the labels of the task, and a line that says how each label was read."""
    written = Counter(entry.label for entry in entries if entry.label and entry.status == Status.OK)
    meanings = label_meanings((entry.label for entry in entries), options)
    negative, positive = options.classes

    def read(entry: Entry) -> Entry:
        text, label = entry.label, meanings.get(entry.label, "")
        if entry.status != Status.OK or label in options.classes:
            return entry if label == text else replace(entry, label=label)
        if label:
            return replace(entry, label=label, status=Status.NORMAL)
        place = entry.row.place if entry.row else entry.dataset
        if plain(text) in NO_LABEL:
            detail = f"{place}: the label cell is empty" if entry.row else entry.detail
            return replace(entry, label="", status=Status.NO_LABEL, detail=detail)
        cure = f"Correct it, or map it with --label '{text}={negative}' (or {positive}, or {NORMAL} to leave it out)."
        detail = f"{place}: unknown label '{text}'. {cure}"
        return replace(entry, label="", status=Status.UNKNOWN_LABEL, detail=detail)

    parts = [
        f"{text} ({number:,})"
        if meanings.get(text) == text
        else f"'{text}' as {meanings.get(text, 'no label' if plain(text) in NO_LABEL else 'unknown')} ({number:,})"
        for text, number in sorted(written.most_common(20))
    ]
    return list(map(read, entries)), ", ".join(parts + ["..."] * (len(written) > 20)) or "none"


def _own_spellings(options: DataOptions) -> dict[str, str]:
    names = {spelling(name): name for name in options.classes}
    if len(names.keys() - {""}) < 2:
        raise BusError(f"The classes need two different names, not {options.classes}. Use --classes NEGATIVE,POSITIVE.")
    targets = _usual_names(options.classes, in_use=set()) | names
    for ours in options.labels.values():
        if spelling(ours) not in targets:
            choices = ", ".join(dict.fromkeys([*options.classes, NORMAL]))
            raise BusError(f"A label cannot be mapped to '{ours}'. Choose from: {choices}.")
    return names | {spelling(theirs): targets[spelling(ours)] for theirs, ours in options.labels.items()}


def _look_up(text: str, own: dict[str, str]) -> str:
    """`BI-RADS 4A` is found under its own spelling, under `4a`, or under `4`."""
    category = birads_category(text)
    return next((own[key] for key in (spelling(text), category, category[:1]) if key and key in own), "")


def _usual_names(classes: tuple[str, str], in_use: set[str]) -> dict[str, str]:
    """What `benign`, `malignant` and `normal` mean in this task.

    With classes of other names they mean the negative and the positive one, unless the source has that class
    under its own name: beside `cyst` and `fibroadenoma`, `malignant` is a third kind.
    """
    meant = {name: WORDS.get(spelling(name), "") if len(name) > 1 else "" for name in classes}
    renamed = {
        usual: name for usual, name in zip(CLASSES, classes, strict=True) if not meant[name] and name not in in_use
    }
    return {NORMAL: NORMAL} | renamed | {usual: name for name, usual in meant.items() if usual}
