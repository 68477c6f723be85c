"""Loopy belief propagation. Pickles name `Beliefs` by this module."""

from jbn._sampling.loopy.beliefs import Beliefs
