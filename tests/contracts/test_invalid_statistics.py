"""An invalid parameter gives no answer even where an intervention or a sum would hide it."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hybrids import normal
from models import binary

import jbn
from jbn import causal

PAIR = jbn.network([binary("A", 0.3), binary("B", [0.1, 0.8], "A")])
MIXED = jbn.network([binary("A", 0.3), normal("B", [], [0, 1], 1, "A")])
COIN = causal.structural_model([causal.Equation("A", lambda u: u > 1, states=[0, 1], noise=[0.2, 0.3, 0.5])])


def with_negative(model, place):
    first, *others = jax.tree.leaves(model)
    return jax.tree.unflatten(jax.tree.structure(model), [jnp.asarray(first).at[place].set(-0.1), *others])


@pytest.mark.parametrize(
    ("model", "place", "call"),
    [
        (PAIR, 0, lambda net: jbn.log_prob(causal.do(net, {"A": 1}), {"B": 1})),
        (MIXED, 0, lambda net: jbn.log_prob(causal.do(net, {"A": 1}), {"B": 1.0})),
        (PAIR, 0, lambda net: causal.effect(net, "A", "B").table.values),
        (COIN, -3, lambda model: jbn.log_prob(model.network, {"A": 1})),
    ],
    ids=["do", "do on a hybrid network", "effect", "noise that is summed out"],
)
def test_a_table_that_is_replaced_still_counts(model, place, call):
    with pytest.raises(jbn.ModelError, match=r"-0\.1"):
        call(with_negative(model, place))
    assert np.isnan(jax.jit(call)(with_negative(model, place))).all()
    np.testing.assert_allclose(jax.jit(call)(model), call(model), rtol=1e-5)
