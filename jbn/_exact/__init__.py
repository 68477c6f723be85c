"""Exact inference on networks."""

from jbn._exact.answers import impossible, log_total, unnormalized
from jbn._exact.explanations import Explanation, most_probable
from jbn._exact.hybrid import chunks, pose, weigh
from jbn._exact.joint_posteriors import Joints, joints
from jbn._exact.plan_report import Plan, plan
from jbn._exact.propositions import check_proposition, probability
from jbn._exact.queries import joint, log_partition, log_prob, marginals, query
from jbn._exact.question import Need, Question, ask
from jbn._exact.routes.batch import table_gradient
from jbn._exact.routes.single_case import absorbed, whole_order
