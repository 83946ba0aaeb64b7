"""Writes a comparison's page, tables and figures."""

import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import matplotlib

from shared_models.util.atomic import write_atomically
from simulations.comparison import figures, tables
from simulations.comparison.answer import answer
from simulations.comparison.figures import Plot
from simulations.comparison.outcome import SCORES, Outcome
from simulations.comparison.plan import Study
from simulations.comparison.summary import Panel, summarise
from simulations.report.charts import STYLE, data_uri, rendered
from simulations.report.page import template
from simulations.results import REPORT_FILE


@dataclass(frozen=True, repr=False)
class Comparison:
    folder: Path
    answer: str
    outcomes: list[Outcome]
    panels: list[Panel]

    @property
    def report(self) -> Path:
        return self.folder / REPORT_FILE

    def __repr__(self) -> str:
        return f"Comparison({str(self.folder)!r}, {self.answer!r})"


def write_comparison(
    folder: Path,
    outcomes: list[Outcome],
    study: Study,
    method: str,
    further: Sequence[Plot] = (),
    conditions: str = "",
) -> Comparison:
    panels = summarise(outcomes, study.score)
    comparison = Comparison(folder, answer(panels, study.score) + conditions, outcomes, panels)
    for name, text in tables.csv_files(outcomes, panels).items():
        write_atomically(folder / name, text)
    for part in ("figures", "tables"):
        shutil.rmtree(folder / part, ignore_errors=True)
        (folder / part).mkdir()

    def saved(plots: Sequence[Plot], prefix: str = "") -> dict[str, str]:
        images = {}
        for name, caption, figure in plots:
            svg = rendered(figure, "svg")
            (folder / "figures" / f"{prefix}{name}.svg").write_bytes(svg)
            (folder / "figures" / f"{prefix}{name}.pdf").write_bytes(rendered(figure, "pdf"))
            images[caption] = data_uri(svg)
        return images

    sections = []
    with matplotlib.rc_context(STYLE):
        overall = saved([*([figures.sweep_plot(panels, study)] if study.sweep else []), *further])
        for number, panel in enumerate(panels, start=1):
            prefix = f"{number}-" if len(panels) > 1 else ""
            headline = list(dict.fromkeys([study.score, *tables.HEADLINE]))
            of_panel = {
                "scores": tables.score_table(panel, headline),
                "more-scores": tables.score_table(panel, [k for k in SCORES if k not in headline]),
                "significance": tables.contrast_table(panel),
                "costs": tables.cost_table(panel),
                "classes": tables.class_table(panel),
            }
            for name, table in of_panel.items():
                latex = tables.as_latex(table, f"{study.title} {panel.title}: {name}")
                (folder / "tables" / f"{prefix}{name}.tex").write_text(latex, encoding="utf-8")
            charts = (
                {} if study.sweep else saved(list(figures.plots_of(panel, study.score)), prefix)
            )
            sections.append(
                {
                    "panel": panel,
                    "tables": of_panel,
                    "charts": charts,
                    "seeds": sorted({len(row.outcomes) for row in panel.rows}),
                    "sources": list(dict.fromkeys(row.data for row in panel.rows)),
                }
            )
    page = template("comparison.html.j2").render(
        comparison=comparison,
        study=study,
        method=method,
        score=SCORES[study.score],
        overall=overall,
        sections=sections,
    )
    write_atomically(comparison.report, page)
    return comparison
