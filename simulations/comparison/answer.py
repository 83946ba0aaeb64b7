"""The sentence that a comparison leads with."""

from collections.abc import Sequence

from simulations.comparison.outcome import SCORES
from simulations.comparison.summary import Panel, Row
from simulations.report.phrases import percent

_HOW = {
    "three-tier": "federated through three tiers",
    "flat": "federated with flat FedAvg",
    "deployed": "as deployed",
    "centralised": "trained centrally",
    "local-only": "trained by each edge alone",
}
_LEVEL = 0.05


def answer(panels: Sequence[Panel], score: str) -> str:
    first, what = panels[0], SCORES[score]
    lead = first.leading
    subject = f"{lead.name} {_HOW[lead.arm]}"
    if len(panels) > 1:
        steps = [f"{_value(panel.leading, score)} ({panel.title})" for panel in panels]
        return f"{what} of {subject} is {', '.join(steps[:-1])} and {steps[-1]}."
    rivals = [
        (row, words)
        for arm, words in (("centralised", "centralised training"), ("local-only", "edges alone"))
        if (row := first.row(lead.name, arm)) and row is not lead
    ]
    others = [row for row in first.rows if row.name != lead.name]
    if len({row.name for row in others}) > 1 or (others and not rivals):
        best = max(others, key=lambda row: getattr(row[score], "mean", -1))
        rivals.append((best, f"the best of the rest, {best.name} {_HOW[best.arm]}"))
    gaps = [gap for row, words in rivals if (gap := _gap(first, lead, row, words))]
    opening = (
        f"{what} of {subject} is {_value(lead, score)},"
        f" with {_value(lead, 'false_positive_rate')} false positives"
    )
    apart = "" if first.shares_test_rows else " Not all runs were tested on the same rows."
    return opening + (f": {', and '.join(gaps)}." if gaps else ".") + apart


def _value(row: Row, key: str) -> str:
    return percent(found.mean if (found := row[key]) else None)


def _gap(panel: Panel, lead: Row, rival: Row, words: str) -> str | None:
    for contrast in panel.contrasts:
        if {contrast.first.label, contrast.second.label} == {lead.label, rival.label}:
            points = 100 * contrast.difference.mean * (1 if contrast.first is lead else -1)
            doubt = ""
            if contrast.t_test is None:
                doubt = " (untested)"
            elif contrast.t_test >= _LEVEL:
                doubt = " (not significant)"
            return f"{abs(points):.1f} points {'below' if points < 0 else 'above'} {words}{doubt}"
    return None
