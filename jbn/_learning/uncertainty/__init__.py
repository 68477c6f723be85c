"""Standard errors of fitted parameters, from the observed information."""

from jbn._learning.uncertainty.errors import standard_errors
from jbn._learning.uncertainty.result import ParameterErrors
