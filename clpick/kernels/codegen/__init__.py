"""The pieces that every kernel is generated from: indexing, loads, stores, inner loop, epilogue."""
