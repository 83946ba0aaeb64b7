"""Any trained model: its spec, folder, scores, thresholds, novelty score and profile."""
