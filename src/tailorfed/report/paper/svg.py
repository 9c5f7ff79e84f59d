"""What the paper's figures share. They are plain SVG, so that they need neither a script nor a browser."""

from __future__ import annotations

import math
from dataclasses import dataclass
from xml.etree import ElementTree

from tailorfed.report.charts import INK
from tailorfed.report.wording import visible

_TICKS = 6


class Drawing:
    """An SVG image. Attributes are given with underscores for hyphens."""

    def __init__(self, width: int, height: int, title: str) -> None:
        self._root = ElementTree.Element(
            "svg",
            {
                "xmlns": "http://www.w3.org/2000/svg",
                "viewBox": f"0 0 {width} {height}",
                "width": str(width),
                "height": str(height),
                "role": "img",
                "font-family": "Arial, 'Liberation Sans', sans-serif",
                "font-size": "12",
                "fill": INK,
            },
        )
        self.add("title").text = visible(title)
        self.add("rect", width=width, height=height, fill="white")

    def add(self, tag: str, **attributes: str | float) -> ElementTree.Element:
        written = {
            name.replace("_", "-"): value if isinstance(value, str) else f"{value:.1f}"
            for name, value in attributes.items()
        }
        return ElementTree.SubElement(self._root, tag, written)

    def line(self, x1: float, y1: float, x2: float, y2: float, color: str, **attributes: str | float) -> None:
        self.add("line", x1=x1, y1=y1, x2=x2, y2=y2, stroke=color, **attributes)

    def text(self, x: float, y: float, words: str, anchor: str = "start", **attributes: str | float) -> None:
        """Writes text whose middle is at the height `y`."""
        self.add("text", x=x, y=y + 4, text_anchor=anchor, **attributes).text = visible(words)

    def svg(self) -> str:
        return ElementTree.tostring(self._root, encoding="unicode")


@dataclass(frozen=True)
class Axis:
    title: str
    low: float
    high: float
    is_percent: bool = False

    @classmethod
    def around(cls, title: str, values: list[float], is_percent: bool = False) -> Axis:
        """Returns an axis that holds the values, with a little room at its ends."""
        room = 0.04 * (max(values) - min(values)) or 0.04 * abs(values[0]) or 1
        return cls(title, min(values) - room, max(values) + room, is_percent)

    def place(self, value: float, start: float, end: float) -> float:
        """Returns where a value lies between the two ends. One beyond an end lies at it."""
        return start + (end - start) * min(max((value - self.low) / (self.high - self.low), 0), 1)

    def ticks(self) -> dict[float, str]:
        """Returns round values with their labels."""
        rough = (self.high - self.low) / _TICKS
        step = next(step for size in (1, 2, 5, 10) if (step := size * 10.0 ** math.floor(math.log10(rough))) >= rough)
        values = [n * step for n in range(math.ceil(self.low / step - 1e-9), math.floor(self.high / step + 1e-9) + 1)]
        return {value: f"{100 * value:.6g}%" if self.is_percent else f"{value:,.7g}" for value in values}


def shortened(name: str, most: int) -> str:
    return name if len(name) <= most else f"{name[: most // 2]}…{name[-(most // 2 - 1) :]}"
