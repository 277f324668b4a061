"""A run as a notebook shows it."""

from collections.abc import Sequence
from html import escape

import numpy as np

from playout.runs import curves
from playout.runs.job import Row

POINTS, WIDTH, HEIGHT = 60, 420, 90


def card(title: str, summary: str, rows: Sequence[Row]) -> str:
    parts = [f"<b>{escape(title)}</b>"]
    if name := curves.leading(rows):
        edges = np.linspace(0, rows[-1]["step"], POINTS + 1)
        each = np.ma.masked_invalid([one.binned(edges) for one in curves.series(rows, name)])
        mean = each.mean(axis=0)
        height = HEIGHT * (mean.max() - mean) / (np.ptp(mean.compressed()) or 1)
        points = (f"{WIDTH * i / POINTS:.0f},{y:.1f}" for (i,), y in np.ma.ndenumerate(height))
        parts.append(
            f'<svg width="{WIDTH}" viewBox="-2 -2 {WIDTH + 4} {HEIGHT + 4}"><polyline fill="none" '
            f'stroke="#2f7de1" stroke-width="2" points="{" ".join(points)}"/></svg><br>'
            f"<small>{name} in training, between {mean.min():,.4g} and {mean.max():,.4g}</small>"
        )
    parts.append(f'<pre style="margin:0;white-space:pre-wrap">{escape(summary)}</pre>')
    return "".join(f'<div style="margin:4px 0">{part}</div>' for part in parts)
