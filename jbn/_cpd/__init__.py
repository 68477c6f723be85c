"""Conditional probability distributions. They know shapes, and no names."""
