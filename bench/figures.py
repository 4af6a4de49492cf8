"""Printing figures as they come, and charting those taken beside pgqueuer."""

from matplotlib.figure import Figure

RIVAL = "; pgqueuer"

_beside_rival = {}


def report(work, figure, against=None, unit="/s"):
    digits = 0 if figure >= 100 else 1
    compared = "" if against is None else f" against {against:,.{digits}f}: {figure / against:.2f}x"
    print(f"{work:<68} {figure:>9,.{digits}f} {unit}{compared}", flush=True)
    if work.endswith(RIVAL):
        _beside_rival[work.removesuffix(RIVAL)] = (figure, against)


def draw_chart(path):
    chart = Figure(figsize=(7, 1.1 * len(_beside_rival)), layout="constrained")
    panels = chart.subplots(len(_beside_rival), squeeze=False).flat
    for panel, (work, rates) in zip(panels, _beside_rival.items(), strict=True):
        bars = panel.barh(["Layby", "pgqueuer"], rates, color=["#2563eb", "#9ca3af"])
        panel.bar_label(bars, fmt="{:,.0f} a second", padding=4)
        panel.set_title(work, loc="left", fontsize=11)
        panel.set(xlim=(0, max(rates) * 1.3), ylim=(1.6, -0.6), xticks=[], frame_on=False)
        panel.tick_params(length=0)
    chart.savefig(path, dpi=120)
