"""Conditional probability distributions. They know shapes, and no names."""

from jbn._cpd.base import CPD, Bound, Family, Form, Link, bind, fill, log_table, tabulate
from jbn._cpd.continuous import (
    Kind,
    LinearGaussian,
    Probit,
    Regressed,
    Regressive,
    Softmax,
    Uniform,
    cpd_of,
    has_continuous_child,
    normal_log_density,
    regress,
    rounding,
    state_log_probs,
    uniform_log_density,
)
from jbn._cpd.deterministic import MAX_CALLS, Deterministic
from jbn._cpd.noisy import NoisyMax, NoisyOr
from jbn._cpd.table import ROW_TOLERANCE, Rows, Table, normalized_table, strides_of
from jbn._cpd.tree import Tree
