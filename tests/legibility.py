"""What the tests of plots share."""

from itertools import combinations

from matplotlib.text import Text

#: As mathematics, this would raise an error when drawn.
AWKWARD = r"NK/T $\nope$"
LONG = f"{AWKWARD} with a name that goes on far longer than any column is wide"


def assert_legible(figure, monkeypatch):
    """No text that is drawn leaves the figure or covers another."""
    boxes, draw = {}, Text.draw

    def record(text, renderer):
        draw(text, renderer)
        if text.get_visible() and text.get_text().strip():
            boxes[text] = Text.get_window_extent(text, renderer).padded(-1)

    monkeypatch.setattr(Text, "draw", record)
    figure.canvas.draw()
    assert boxes
    assert [text for text, box in boxes.items() if figure.bbox.count_contains(box.corners()) < 4] == []
    assert [(a, b) for a, b in combinations(boxes, 2) if boxes[a].overlaps(boxes[b])] == []
