"""Conditional probability distributions. They know shapes, and no names."""

from jbn._cpd.base import CPD, MAX_TABLE, Bound, Family, Form, Link, bind, fill, log_table, tabulate
from jbn._cpd.captions import caption_of, drop_caption, set_caption
from jbn._cpd.continuous import LinearGaussian, Probit, Sigmoid, Softmax, Uniform, rounding, state_log_probs
from jbn._cpd.custom import Custom, CustomKind, Partitioned, flattened, partitioned
from jbn._cpd.deterministic import MAX_CALLS, Deterministic
from jbn._cpd.distributions import (
    MAX_PARAMETERS,
    Distribution,
    NormalDistribution,
    Parametric,
    SumDistribution,
    is_whole,
    normal_log_density,
    uniform_log_density,
)
from jbn._cpd.expressions import MAX_STEPS, OPERATIONS, Expression, Step, formula_text
from jbn._cpd.formula import Formula, FormulaKind, PointMass, state_numbers
from jbn._cpd.generalized import (
    BetaRegression,
    Binomial,
    Gamma,
    LogNormal,
    NegativeBinomial,
    Poisson,
    RandomSum,
    StudentT,
)
from jbn._cpd.kinds import WITH_EXPOSURE, AnyKind, FunctionKind, Kind, Regressed, Regressive, SumKind
from jbn._cpd.noisy import NoisyMax, NoisyOr
from jbn._cpd.numeric import cpd_of, has_continuous_child, regress
from jbn._cpd.ranked import Ranked
from jbn._cpd.table import ROW_TOLERANCE, Rows, Table, normalized_table, strides_of
from jbn._cpd.tree import Tree, branches_of
