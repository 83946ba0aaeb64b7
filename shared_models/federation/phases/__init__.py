"""The phases that belong to no one family of models, each in a file of its own.

A file has the edge's answer, the parent's check and merge, and the call with which the cloud asks.
`train.py` is for any family that trains locally and averages, and such a family lists it.
"""

from shared_models.federation.phases.bins import BINS
from shared_models.federation.phases.check import CHECK
from shared_models.federation.phases.novelty import NOVELTY
from shared_models.federation.phases.profile import PROFILE
from shared_models.federation.phases.survey import SURVEY
from shared_models.federation.phases.threshold import THRESHOLD
from shared_models.federation.phases.validate import VALIDATE

COMMON_PHASES = (SURVEY, BINS, VALIDATE, THRESHOLD, PROFILE, NOVELTY, CHECK)
"""Every edge answers these, whatever the model."""
