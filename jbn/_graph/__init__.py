"""Directed graphs over names and over positions."""
