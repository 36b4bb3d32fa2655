import pytest


@pytest.fixture
def undrawn(monkeypatch):
    """Builds every figure but renders none, which is most of the time that a report takes. Gives their texts."""
    texts = {}

    def save(chart, folder):
        folder.mkdir(exist_ok=True)
        (folder / f"{chart.name}.png").touch()
        texts[chart.name] = [text.get_text() for text in chart.figure.findobj(lambda one: hasattr(one, "get_text"))]

    monkeypatch.setattr("bus_core.reporting.render.charts.Chart.save", save)
    return texts
