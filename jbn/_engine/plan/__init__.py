"""From the scopes of some factors to a `ContractionPlan`. No numbers are involved."""
