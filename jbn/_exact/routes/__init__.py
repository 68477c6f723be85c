"""The ways of answering a question about discrete variables."""
