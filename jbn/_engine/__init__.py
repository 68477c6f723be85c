"""The exact engine. It knows scopes and sizes, and no names or networks.

A sum of products passes through these modules in order:

- `ordering` searches for an elimination order, `tree` turns it into pairwise contractions, and `annealing`
  makes them cheaper. `planning` runs the three, and says what the result will cost.
- `program` adds the downward pass, giving one straight line of contractions.
- `direct` runs a program once, in NumPy, on what `folding` has left of a single case. Or `lowering` compiles it
  into term tables and dense steps, which `machine` runs on a tile of cases in a number system of `arithmetic`.
- `kernel` feeds the machine and reads its results, `tiling` takes a batch through it, and `primitive` makes that
  a JAX operation with derivatives.
"""
