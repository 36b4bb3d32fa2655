"""What a report takes from the clinical sections. They say nothing where no entry is ranked."""

from collections.abc import Callable, Iterable

from bus_core.reporting.clinical import comparators, shortcuts, units, utility
from bus_core.reporting.context import Block, ReportContext

MODULES = {"Shortcuts": shortcuts, "Lesions and patients": units, "Comparators": comparators, "Clinical use": utility}


def _if_ranked(blocks: Callable[[ReportContext], Iterable[Block]]) -> Callable[[ReportContext], Iterable[Block]]:
    return lambda context: () if context.shortlist.empty else blocks(context)


SECTIONS = {title: _if_ranked(module.blocks) for title, module in MODULES.items()}


def answers(context: ReportContext) -> dict[str, str]:
    """Each question with its answer. An entry whose figures must not be pooled over sources has only the first."""
    if context.shortlist.empty:
        return {}
    modules = [shortcuts] if context.chosen["by_source"] else MODULES.values()
    return {question: text for module in modules for question, text in module.answers(context).items()}


def methods(context: ReportContext) -> list[str]:
    """One paragraph, or none."""
    texts = [] if context.shortlist.empty else [module.methods(context) for module in MODULES.values()]
    return [" ".join(filter(None, texts))] if any(texts) else []
