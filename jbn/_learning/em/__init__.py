"""Expectation-maximisation."""

from jbn._learning.em.expectation import Expectation, GroupMoments, Point, expected_statistics
from jbn._learning.em.fitting import RESTARTS, em_settings, fit_em
from jbn._learning.em.loop import run_em
