"""Alembic revisions, applied by `store.connection`."""
