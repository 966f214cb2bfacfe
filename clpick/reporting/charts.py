"""The report's charts, as SVG to put inside the page."""

from __future__ import annotations

import html
import io
import re
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import EngFormatter, LogLocator, MaxNLocator, NullFormatter, StrMethodFormatter

from clpick.reporting.roofline import Roof, intensity
from clpick.reporting.runs import Pair, Result

MOST_BARS = 30
_LONGEST_LABEL = 56
_WIDTH_INCHES = 11
_INK, _GREY, _BLUE, _ORANGE = "#1f2933", "#9aa5b1", "#0072b2", "#d55e00"
# Okabe and Ito's colours, which stay apart for colour-blind readers.
_FAMILIES = {
    "winograd": _BLUE,
    "implicit_gemm": "#e69f00",
    "gemm": "#009e73",
    "im2col": "#56b4e9",
    "direct": "#cc79a7",
    "depthwise": _ORANGE,
}
_STYLE: dict[str, Any] = {
    "svg.fonttype": "none",
    "svg.hashsalt": "clpick",
    "text.parse_math": False,  # a layer's name may hold dollar signs
    "font.size": 9.5,
    "text.color": _INK,
    "axes.edgecolor": _GREY,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "grid.color": "#e4e7eb",
    "legend.frameon": False,
}


def duration(seconds: float) -> str:
    return EngFormatter("s").format_data(float(f"{seconds:.3g}"))


def _family(kernel: str) -> tuple[str, str]:
    return next(((name, colour) for name, colour in _FAMILIES.items() if kernel.startswith(name)), ("other", _GREY))


def _family_keys(results: Sequence[Result]) -> list[Patch]:
    families = sorted({_family(result.winner.kernel) for result in results})
    return [Patch(color=colour, label=name) for name, colour in families]


def _svg(height: float, draw: Callable[[Axes], None]) -> str:
    with matplotlib.style.context(_STYLE, after_reset=True), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the browser draws the text, with its own fonts
        figure, text = Figure((_WIDTH_INCHES, height), layout="constrained"), io.StringIO()
        draw(figure.add_subplot())
        figure.savefig(text, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    return text.getvalue()[text.getvalue().index("<svg") :]


def _by_layer(results: Sequence[Result], draw: Callable[[Axes], None]) -> str:
    """A chart with a row for each layer."""

    def with_rows(axes: Axes) -> None:
        draw(axes)
        names = [result.layer.name for result in results]
        labels = [name if len(name) <= _LONGEST_LABEL else f"{name[: _LONGEST_LABEL - 1]}…" for name in names]
        axes.set_yticks(range(len(results)), labels)
        axes.set_ylim(len(results) - 0.4, -0.6)
        axes.tick_params(axis="y", length=0)
        axes.grid(axis="x")

    return _svg(1.0 + 0.23 * len(results), with_rows)


def _round_numbers(largest_over_least: float) -> LogLocator:
    return LogLocator(subs=(1, 2, 5) if largest_over_least < 1e4 else (1,), numticks=20)


def _legend_above(axes: Axes, handles: Sequence[Any]) -> None:
    axes.legend(handles=handles, loc="lower left", bbox_to_anchor=(0, 1), ncols=len(handles), borderaxespad=0.2)


def time_per_layer(longest_first: Sequence[Result]) -> str:
    shown = longest_first[:MOST_BARS]

    def draw(axes: Axes) -> None:
        colours = [_family(result.winner.kernel)[1] for result in shown]
        bars = axes.barh(range(len(shown)), [result.total for result in shown], 0.72, color=colours)
        notes = [duration(one.total) + (f" ({one.layer.count} calls)" if one.layer.count > 1 else "") for one in shown]
        axes.bar_label(bars, notes, padding=4)
        axes.margins(x=0.16)
        axes.xaxis.set_major_formatter(EngFormatter("s"))
        _legend_above(axes, _family_keys(shown))

    return _by_layer(shown, draw)


def _speedups(results: Sequence[Result], factors: Sequence[float], label: str) -> str:
    """Bars from 1 on a logarithmic axis, so that twice as fast and twice as slow are equally long."""

    def draw(axes: Axes) -> None:
        colours = [_BLUE if factor >= 1 else _ORANGE for factor in factors]
        bars = axes.barh(range(len(factors)), np.log2(factors), 0.72, color=colours)
        axes.bar_label(bars, [f"{factor:.2f}x" for factor in factors], padding=4)
        least, most = np.log2([min(1, *factors), max(1.2, *factors)])
        room = 0.09 * (most - least)
        locator = MaxNLocator(7, steps=(1, 2, 5)) if most - least < 2.5 else _round_numbers(2 ** (most - least))
        ticks = [tick for tick in locator.tick_values(2**least, 2**most) if tick > 0]
        axes.set_xticks(np.log2(ticks), [f"{tick:g}x" for tick in ticks])
        axes.set_xlim(least - (room if least else 0), most + room)
        axes.axvline(0, color=_INK, linewidth=0.8)
        axes.set_xlabel(label)

    return _by_layer(results, draw)


def gains(longest_first: Sequence[Result]) -> str:
    shown = sorted(longest_first[:MOST_BARS], key=lambda result: -(result.gain or 1))
    return _speedups(shown, [result.gain or 1 for result in shown], "The untuned choice's time over the winner's")


def side_by_side(pairs: Sequence[Pair], first: str, second: str) -> str:
    shown = pairs[:MOST_BARS]
    label = f"{first}'s time over {second}'s: above 1, {second} is faster"
    return _speedups([pair.first for pair in shown], [pair.speedup for pair in shown], label)


def roofline(results: Sequence[Result], roofs: Sequence[Roof]) -> str:
    def draw(axes: Axes) -> None:
        across = [intensity(result.layer.problem) for result in results]
        ridges = [roof.operations / roof.bytes for roof in roofs]
        span = np.array(sorted([min(across + ridges) / 2, *ridges, max(across + ridges) * 2]))
        lines = [
            axes.plot(
                span,
                np.minimum(roof.operations, roof.bytes * span) / 1e9,
                "--" if roof.origin == "modelled" else "-",
                color=_INK if roof.origin == "modelled" else _GREY,
                linewidth=1.2,
                label="modelled ceiling" if roof.origin == "modelled" else "best measured",
            )[0]
            for roof in roofs
        ]
        for number, (x, result) in enumerate(zip(across, results, strict=True)):
            colour = _family(result.winner.kernel)[1]
            axes.plot(x, result.rate / 1e9, "o", color=colour, markersize=7.5, mec="white", gid=f"point{number}")
        axes.set(xscale="log", yscale="log", xlim=(span[0], span[-1]))
        axes.set(xlabel="Operations for each byte of input, weights and output", ylabel="GFLOP/s")
        for axis in (axes.xaxis, axes.yaxis):
            least, most = axis.get_view_interval()
            axis.set_major_locator(_round_numbers(most / least))
            axis.set_major_formatter(StrMethodFormatter("{x:,.10g}"))
            axis.set_minor_formatter(NullFormatter())
        axes.grid()
        _legend_above(axes, [*lines, *_family_keys(results)])

    def with_tooltip(point: re.Match[str]) -> str:
        result = results[int(point[1])]
        return f"<g><title>{html.escape(f'{result.layer.name}: {result.winner.kernel}')}</title>"

    return re.sub(r'<g id="point(\d+)">', with_tooltip, _svg(4.8, draw))
