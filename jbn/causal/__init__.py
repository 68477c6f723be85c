"""Interventions, their effects, and counterfactuals. Every edge is read as a cause."""

from jbn.causal._adjustment import back_door_set, front_door_set, is_back_door_set, is_front_door_set
from jbn.causal._effects import Effect, effect, estimate_effect
from jbn.causal._equations import Equation, StructuralModel, counterfactual, structural_model
from jbn.causal._interventions import do

__all__ = [
    "Effect",
    "Equation",
    "StructuralModel",
    "back_door_set",
    "counterfactual",
    "do",
    "effect",
    "estimate_effect",
    "front_door_set",
    "is_back_door_set",
    "is_front_door_set",
    "structural_model",
]
