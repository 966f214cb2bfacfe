"""Convolutions computed straight from their definition, a block of outputs at a time."""
