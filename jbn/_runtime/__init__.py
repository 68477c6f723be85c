"""Where and how work runs: threads, meshes, processes, caches, and what jbn tells XLA."""
