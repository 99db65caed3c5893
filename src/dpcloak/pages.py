"""Offline HTML pages, and pictures. Every function takes plain text, which stays text."""

import io
import textwrap
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from html import escape
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dpcloak.errors import require_extra
from dpcloak.output import replacing

_STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; color: #1d2733; max-width: 66rem; margin: 2rem auto; padding: 0 1rem }
p, li { max-width: 48rem } .lead { background: #eef4fa; padding: .8rem 1rem; border-radius: .4rem }
table { border-collapse: collapse } th, td { padding: .2rem 1.2rem .2rem 0; text-align: left }
tr { border-bottom: 1px solid #dde3ea } svg { max-width: 100%; height: auto }
.grid { columns: 22rem } .grid figure { break-inside: avoid } figure { margin: 0 0 1.5rem }
figcaption { font-weight: 600; overflow-wrap: anywhere }
"""
_SYNTHETIC, _OTHER = "#8db8dd", "#1d2733"
PICTURE_SUFFIXES = (".png", ".svg", ".pdf")
_MOST_BARS, _LONGEST_LABEL = 36, 26


def require_plots() -> None:
    require_extra("matplotlib", "plots", "A report or a plot")


def write_page(
    path: Path, title: str, parts: Iterable[str], style: str = "", *, private: bool = False
) -> None:
    head = (
        '<!doctype html><html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">'
        f"<title>{escape(title)}</title><style>{_STYLE}{style}</style><h1>{escape(title)}</h1>"
    )
    with replacing(path, private=private) as draft:
        draft.write_text("\n".join([head, *parts, "</html>"]), encoding="utf-8")


def lead(text: str) -> str:
    return f'<p class="lead">{escape(text)}</p>'


def paragraph(text: str) -> str:
    return f"<p>{escape(text)}</p>"


def heading(text: str) -> str:
    return f"<h2>{escape(text)}</h2>"


def bullets(texts: Iterable[str]) -> str:
    return f"<ul>{''.join(f'<li>{escape(text)}</li>' for text in texts)}</ul>"


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    def line(tag: str, cells: Sequence[str]) -> str:
        return f"<tr>{''.join(f'<{tag}>{escape(cell)}</{tag}>' for cell in cells)}</tr>"

    return f"<table>{line('th', header)}{''.join(line('td', row) for row in rows)}</table>"


def grid(figures: Iterable[str]) -> str:
    """Of this module's own HTML."""
    return f'<div class="grid">{"".join(figures)}</div>'


def shares_chart(
    title: str,
    labels: Sequence[str],
    *,
    synthetic: NDArray[np.float64],
    other: NDArray[np.float64],
    other_name: str,
    margin: float | None = None,
) -> str:
    """A bar for each synthetic share, and a dot for the share that it should match."""
    shown = np.sort(np.argsort(-np.maximum(synthetic, other), kind="stable")[:_MOST_BARS])
    title += f" (the largest {len(shown)} of {len(labels)} bins)" * (len(shown) < len(labels))
    places, svg = np.arange(len(shown)), io.StringIO()
    with _axes(5, 0.75 + 0.19 * len(shown), svg) as axes:
        axes.barh(places, 100 * synthetic[shown], color=_SYNTHETIC, label="synthetic")
        errors = margin and 100 * margin
        axes.errorbar(
            100 * other[shown], places, xerr=errors, fmt="o", ms=3, lw=1, color=_OTHER, label=other_name
        )
        axes.set_yticks(places, [short(labels[place]) for place in shown])
        axes.set(ylim=(len(shown) - 0.4, -0.6), xlim=(0, None))
        axes.xaxis.set_major_formatter("{x:g}%")
        axes.figure.legend(loc="outside upper right", ncols=2, frameon=False, borderpad=0)
    return _figure(title, svg)


def pair_map(names: Sequence[str], distances: Mapping[tuple[int, int], float]) -> str:
    """The distance of each pair of columns, as a shade."""
    cells, svg = np.full((len(names), len(names)), np.nan), io.StringIO()
    for (first, second), distance in distances.items():
        cells[second, first] = 100 * distance
    side, labels = 2.5 + 0.22 * len(names), [*map(short, names)]
    with _axes(side + 1, side, svg) as axes:
        image = axes.pcolormesh(
            cells[1:, :-1], cmap="YlOrRd", vmin=0, vmax=max(20, np.nanmax(cells)), ec="white"
        )
        axes.set_xticks(np.arange(len(names) - 1) + 0.5, labels[:-1], rotation=90)
        axes.set_yticks(np.arange(len(names) - 1) + 0.5, labels[1:])
        axes.invert_yaxis()
        axes.figure.colorbar(image, shrink=0.6, format="{x:g}%").solids.set_rasterized(False)
    return _figure("Distance of each pair. Darker is further off.", svg)


@contextmanager
def _canvas(width: float, height: float) -> Iterator[Any]:
    require_plots()
    import matplotlib
    from matplotlib.figure import Figure

    # Text stays text: the browser has fonts for any script, and a dollar sign starts no formula.
    settings = {"svg.fonttype": "none", "text.parse_math": False, "font.size": 9, "date.converter": "concise"}
    settings |= {"axes.spines.top": False, "axes.spines.right": False, "axes.formatter.limits": (-5, 8)}
    with matplotlib.rc_context(settings), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield Figure((width, height), layout="constrained")


@contextmanager
def _axes(width: float, height: float, svg: io.StringIO) -> Iterator[Any]:
    with _canvas(width, height) as figure:
        yield figure.subplots()
        figure.savefig(svg, format="svg", metadata=dict.fromkeys(["Creator", "Date", "Format", "Type"]))


@contextmanager
def picture(path: Path, title: str, caption: str, height: float = 4.8) -> Iterator[Any]:
    """A figure that is saved as the path's suffix says."""
    with _canvas(10, height) as figure:
        yield figure
        figure.suptitle(short(title, 100), fontweight="bold", x=0.01, ha="left")
        figure.supxlabel(textwrap.fill(caption, 165), fontsize=8, color="#555555", x=0.01, ha="left")
        with replacing(path) as draft:
            figure.savefig(draft, format=path.suffix[1:].lower(), dpi=130)


def _figure(caption: str, svg: io.StringIO) -> str:
    drawing = svg.getvalue()
    return f"<figure><figcaption>{escape(caption)}</figcaption>{drawing[drawing.index('<svg') :]}</figure>"


def short(label: str, longest: int = _LONGEST_LABEL) -> str:
    label = "".join(char if char.isprintable() else " " for char in label)
    return label if len(label) <= longest else f"{label[: longest - 1]}…"
