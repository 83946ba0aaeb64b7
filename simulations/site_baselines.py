"""Fits a baseline for each edge that stands for a site, as a deployed edge would."""

import numpy as np

from edge_client.baseline.fitting import fit_baseline
from edge_client.baseline.tables import benign_sample, novelty_of
from edge_client.baseline.target import Target
from shared_models.flows.selection import Selection
from simulations.evaluation import SiteNovelty
from simulations.scenario import SITE_PARTITIONS, Scenario, groups_of


def site_novelty(scenario: Scenario) -> SiteNovelty | None:
    """Score each site's test rows with that site's baseline.

    Rows get NaN if their site is unknown or has too few benign rows, and so keep the shared score.
    """
    config, test = scenario.config, scenario.holdout.test
    if config.partition not in SITE_PARTITIONS or config.test or not config.alert.novelty:
        return None
    table, test_groups = scenario.table, groups_of(test, config.partition)
    scores, thresholds = np.full((2, len(test)), np.nan, np.float32)
    for rows in scenario.edges.values():
        is_local = np.isin(test_groups, groups_of(Selection(table, rows), config.partition))
        site = Selection(table, np.union1d(rows, test.rows[is_local]))
        is_training = np.isin(site.rows, rows)
        if is_local.any() and (sample := benign_sample(site, is_training)) is not None:
            target = Target(false_positive_rate=config.alert.novelty_rate)
            fitted = fit_baseline(sample, table.schema, target)
            scores[is_local] = novelty_of(fitted.baseline, site, ~is_training)
            thresholds[is_local] = fitted.report.threshold
    return None if np.isnan(scores).all() else SiteNovelty(scores, thresholds)
