"""Renders a run's report. The templates escape every value, so a class name cannot inject HTML."""

from jinja2 import Environment, PackageLoader, StrictUndefined, Template

from shared_models.model.spec import ModelSpec
from simulations.report.charts import line_chart
from simulations.report.phrases import byte_size, describe_windows, duration, percent
from simulations.results import Run


def load_template(name: str) -> Template:
    environment = Environment(
        loader=PackageLoader("simulations.report", "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        percent=percent, size=byte_size, duration=duration, number="{:,}".format
    )
    return environment.get_template(name)


def render_report(run: Run, spec: ModelSpec) -> str:
    holdings = run.metrics.holdings
    stages = [run.metrics.survey, *run.history, *filter(None, [run.metrics.finish])]
    return load_template("run.html.j2").render(
        config=run.config,
        metrics=run.metrics,
        test=run.test,
        audit=run.metrics.audit,
        history=run.history,
        spec=spec,
        windows=describe_windows(run.config.window, run.metrics.audit.order),
        curves=_charts(run),
        held_classes=sorted({name for held in holdings.values() for name in held}),
        gateway_of={edge: name for name, edges in run.metrics.gateways.items() for edge in edges},
        left_out={node: why for stage in stages for node, why in stage.left_out.items()},
    )


def _charts(run: Run) -> dict[str, str]:
    rounds = [record.round for record in run.history]

    def validation(score: str) -> list[float | None]:
        return [getattr(record.validation, score, None) for record in run.history]

    scores = {
        "macro-F1": validation("macro_f1"),
        "attack recall": validation("attack_recall"),
        "accuracy": validation("accuracy"),
    }
    false_alarms = {"rate": validation("false_positive_rate")}
    loss = {"loss": [record.loss for record in run.history]}
    charts = {
        "Validation scores": line_chart(rounds, scores, percent=True),
        "Validation false-positive rate": line_chart(rounds, false_alarms, percent=True),
        "Training loss": line_chart(rounds, loss, percent=False),
    }
    return {title: chart for title, chart in charts.items() if chart}
