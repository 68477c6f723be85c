"""What other packages of jbn use of this one, beyond its public names."""

from jbn.naive_bayes._averaging import averaged
from jbn.naive_bayes._fitting import star
from jbn.naive_bayes._prediction import Unseen, features_of, normalized
