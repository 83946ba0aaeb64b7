"""Labels the flows that their file leaves unlabelled. What nothing fits stays unlabelled."""

import numpy as np
import polars as pl
from numpy.typing import NDArray

from edge_client.ingest.extraction.cells import factorize, numbers_or_null
from edge_client.ingest.extraction.endpoints import endpoints
from edge_client.ingest.extraction.extractor import Extractor
from edge_client.ingest.extraction.labels import LabelIndex
from edge_client.ingest.extraction.layout import Layout
from edge_client.ingest.extraction.portable import SECONDS_IN
from edge_client.ingest.formats.containers import find_files
from edge_client.ingest.formats.source import Batch, Repairs
from edge_client.ingest.labelling.alerts import Alerts
from edge_client.ingest.labelling.rules import RuleSet
from shared_models.config.read_options import ReadOptions
from shared_models.flows.table import UNLABELLED
from shared_models.util.errors import InputError


class Labeller:
    def __init__(self, options: ReadOptions) -> None:
        self._book = RuleSet.read(options.rules)
        self._alerts = Alerts(find_files(options.alerts), self._book) if options.alerts else None
        self._fitted = np.zeros(len(self._book.rules), np.int64)
        self._alerted = 0

    def fill(
        self,
        label: NDArray[np.int32],
        flows: Batch,
        layout: Layout,
        extractor: Extractor,
        labels: LabelIndex,
    ) -> None:
        """A rule for an attack wins over an alert, and an alert over a rule for benign flows."""
        self._check(flows, layout)
        who = endpoints(flows, layout)
        starts = _starts(flows, layout, extractor)

        def give(name: str, fits: NDArray[np.bool_], *, may_be_benign: bool) -> None:
            if count := int((fits := fits & (label == UNLABELLED)).sum()):
                label[fits] = labels.add(name, count, layout, may_be_benign=may_be_benign)

        matches = self._book.matches(who, starts)
        self._fitted += np.array([fits.sum() for fits in matches], np.int64)
        rules = list(zip(self._book.rules, matches, strict=True))
        for rule, fits in rules:
            if not labels.is_benign(rule.label, layout):
                give(rule.label, fits, may_be_benign=False)
        if self._alerts:
            found = self._alerts.first_per_flow(
                who, starts, _ends(flows, layout, extractor, starts)
            )
            codes, names = factorize(found["name"])
            for code, name in enumerate(names):
                if name:
                    self._alerted += int((codes == code).sum())
                    give(name, codes == code, may_be_benign=False)
        for rule, fits in rules:
            give(rule.label, fits, may_be_benign=True)

    def first_alerts(
        self, flows: Batch, layout: Layout, extractor: Extractor
    ) -> pl.DataFrame | None:
        """The alert that labels each flow, as `Alerts.first_per_flow` gives it."""
        if not self._alerts:
            return None
        starts = _starts(flows, layout, extractor)
        ends = _ends(flows, layout, extractor, starts)
        return self._alerts.first_per_flow(endpoints(flows, layout), starts, ends)

    def notes(self) -> list[str]:
        notes = [f"Rule {at + 1} fits no flow." for at in np.flatnonzero(self._fitted == 0)]
        if self._alerts is not None:
            notes.append(
                f"Alerts read: {len(self._alerts):,}. Flows that they fit: {self._alerted:,}."
            )
        return notes

    def _check(self, flows: Batch, layout: Layout) -> None:
        rules, joins = self._book.rules, self._alerts is not None
        needed = {
            "source_address": joins or any(rule.hosts or rule.sources for rule in rules),
            "destination_address": joins or any(rule.hosts or rule.destinations for rule in rules),
            "destination_port": joins or any(rule.ports for rule in rules),
            "time": joins or any(rule.start or rule.until for rule in rules),
        }
        if lacking := [
            role for role, is_needed in needed.items() if is_needed and role not in layout.roles
        ]:
            raise InputError(
                f"{flows.where(0)}: labelling needs each flow's {lacking[0].replace('_', ' ')},"
                " which this file lacks"
            )


def _starts(flows: Batch, layout: Layout, extractor: Extractor) -> NDArray[np.float64]:
    return extractor.times(flows, Repairs(), "start" if "start" in layout.roles else "time")


def _ends(
    flows: Batch, layout: Layout, extractor: Extractor, starts: NDArray[np.float64]
) -> NDArray[np.float64]:
    if "end" in layout.roles:
        return extractor.times(flows, Repairs(), "end")
    if "duration" not in layout.roles:
        return starts
    duration = numbers_or_null(flows.cells[layout.roles["duration"]]).to_numpy()
    seconds: NDArray[np.float64] = (
        np.nan_to_num(duration) * SECONDS_IN[layout.description.duration_unit or "s"]
    )
    return starts + seconds
