"""From a plan to term tables and dense steps, which read and write the slots of one workspace.

`bytecode` is for the CPU kernel, and `lower` for the JAX executor.
"""
