"""The tuning database. Importing this package does not import SQLAlchemy; `database` does."""
