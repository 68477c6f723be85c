"""From a plan to term tables and dense steps, which read and write the slots of one workspace."""
