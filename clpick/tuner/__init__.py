"""Finds the fastest correct kernel by measuring."""
