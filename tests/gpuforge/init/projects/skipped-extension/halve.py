"""Halves numbers."""
