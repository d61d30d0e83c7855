"""Draws the README's chart from the tables of docs/performance.md, where each figure stands once."""

import argparse
import re
from dataclasses import dataclass
from html import escape
from pathlib import Path

DOCS = Path(__file__).resolve().parents[1] / "docs"
WIDTH, MARGIN, LABEL_WIDTH, LONGEST_BAR, LINE = 760, 16, 190, 480, 22
OURS, THEIRS, INK = "#0b6bcb", "#a9b1bb", "#1f2328"


@dataclass(frozen=True)
class Bar:
    name: str
    time: str  # as it is printed


@dataclass(frozen=True)
class Panel:
    title: str
    unit: str
    bars: list[Bar]


def _text(x: float, y: int, words: str, bold: bool = False) -> str:
    weight = ' font-weight="600"' if bold else ""
    return f'<text x="{x:.0f}" y="{y}"{weight}>{escape(words)}</text>'


def _bars(panel: Panel, top: int) -> list[str]:
    """Each panel has a scale of its own, which starts at zero."""
    slowest = max(float(bar.time) for bar in panel.bars)
    shapes, left = [], MARGIN + LABEL_WIDTH
    for index, bar in enumerate(sorted(panel.bars, key=lambda bar: float(bar.time))):
        y, length = top + index * LINE, LONGEST_BAR * float(bar.time) / slowest
        ours = bar.name.startswith("fovea")
        colour = OURS if ours else THEIRS
        shapes += [
            _text(MARGIN, y, bar.name),
            f'<rect x="{left}" y="{y - 13}" width="{length:.1f}" height="16" fill="{colour}"/>',
            _text(left + length + 6, y, f"{bar.time} {panel.unit}", bold=ours),
        ]
    return shapes


def draw(title: str, panels: list[Panel]) -> str:
    y = MARGIN + 12
    shapes = [_text(MARGIN, y, title)]
    for panel in panels:
        y += LINE + 12
        shapes += [_text(MARGIN, y, panel.title, bold=True), *_bars(panel, y + LINE)]
        y += LINE * len(panel.bars)
    size = f'width="{WIDTH}" height="{y + MARGIN}"'
    font = f'font-family="sans-serif" font-size="13" fill="{INK}"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" {size} {font}>'
    return "\n".join([head, f'<rect {size} rx="6" fill="#fff"/>', *shapes, "</svg>\n"])


def figure(page: str, section: str, row: str, column: int) -> str:
    """The number in the one row of a section that starts with these words. The first figure is column 1."""
    text = page.replace("*", "").partition(f"\n## {section}\n")[2].partition("\n#")[0]
    rows = [line.split("|")[1:] for line in text.splitlines() if line.startswith(f"| {row}")]
    number = re.match(r" ([\d.]+)", rows[0][column]) if len(rows) == 1 else None
    if not number:
        raise ValueError(
            f'the section "{section}" has no single row "{row}" with a figure in column {column}'
        )
    return number[1]


def headline(page: str) -> str:
    def panel(title: str, unit: str, column: int, rows: dict[str, tuple[str, str]]) -> Panel:
        return Panel(title, unit, [Bar(name, figure(page, *at, column)) for name, at in rows.items()])

    on_gpu = {name: ("Everyday files", name) for name in ("fovea, CUDA", "llama.cpp, CUDA")}
    lesser = {name: ("Small cards", f"No matrices: {name}") for name in ("fovea", "llama.cpp")}
    on_cpu = {name: ("CPU", name) for name in ("fovea", "OpenVINO", "llama.cpp")}
    return draw(
        "An encoder of 450 million parameters. Shorter is faster. Each panel is one run.",
        [
            panel("A phone's 12-megapixel photograph on an H200, file to file", "ms", 1, on_gpu),
            panel("1024x768 on an H200 with Vulkan and no matrix hardware, file to file", "ms", 2, lesser),
            panel("1024x768 on 2 threads of a Zen 5, file to file", "s", 2, on_cpu),
        ],
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", nargs="?", type=Path, default=DOCS / "speeds.svg")
    output = parser.parse_args().output
    output.write_text(headline((DOCS / "performance.md").read_text(encoding="utf-8")), encoding="utf-8")
    print(output)


if __name__ == "__main__":
    main()
