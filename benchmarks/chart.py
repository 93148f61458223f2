#!/usr/bin/env python3
"""Draw the ratios that speed.py printed as a bar chart, in SVG.

    python speed.py | python chart.py > speed.svg

Bars grow from PyTorch's speed on a logarithmic scale, so twice and half as fast are equally long.
"""

import fileinput
import html
import math
import re
import sys

WIDTH, NAMES, MARGIN, ROW = 640, 100, 50, 24
LEAD, LOSS, INK = "#2a7ab9", "#d9662c", "#333"


def text(x, y, anchor, words):
    return f'<text x="{x:.0f}" y="{y}" text-anchor="{anchor}">{html.escape(words)}</text>'


def chart(ratios):
    powers = [math.log2(max(ratio, 0.01)) for _, ratio in ratios]
    least, most = min(math.floor(min(powers)), 0), max(math.ceil(max(powers)), 1)
    bottom = 40 + ROW * len(ratios)

    def across(power):
        return NAMES + MARGIN + (power - least) / (most - least) * (WIDTH - NAMES - 2 * MARGIN)

    yield (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{bottom + 30}" '
        f'font-family="sans-serif" font-size="13" fill="{INK}">'
    )
    yield '<rect width="100%" height="100%" fill="white"/>'
    yield text(WIDTH / 2, 22, "middle", "PyTorch's time over rushlight's: above 1 is a lead")
    for power in range(least, most + 1):
        yield f'<path d="M{across(power):.0f} 34V{bottom}" stroke="{"#ddd" if power else INK}"/>'
        yield text(across(power), bottom + 18, "middle", f"{2**power:g}x")
    for row, ((name, ratio), power) in enumerate(zip(ratios, powers, strict=True)):
        top, end = 40 + ROW * row, across(power)
        colour, anchor, gap = (LEAD, "start", 5) if power >= 0 else (LOSS, "end", -5)
        yield text(NAMES, top + 13, "end", name)
        yield f'<path d="M{across(0):.0f} {top}H{end:.0f}v17H{across(0):.0f}z" fill="{colour}"/>'
        yield text(end + gap, top + 13, anchor, f"{ratio:.2f}")
    yield "</svg>"


def main():
    with fileinput.input() as lines:
        matches = [re.match(r"(\w+?) *(\d+\.\d+)x ", line) for line in lines]
    ratios = [(match[1], float(match[2])) for match in matches if match]
    if not ratios:
        sys.exit("chart.py: the input has none of the lines that speed.py prints")
    print(*chart(ratios), sep="\n")


if __name__ == "__main__":
    main()
