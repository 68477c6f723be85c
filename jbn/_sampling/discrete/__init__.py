"""The kernel of a discrete model: tables as index arrays, their proposals, and their Gibbs sweep."""
