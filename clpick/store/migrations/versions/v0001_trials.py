"""Devices, problems, trials, and a view of the winners."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None

WINNERS = """
CREATE VIEW winners AS
SELECT trial.id AS trial_id, device.name AS device, device.fingerprint, problem.spec AS problem,
       trial.kernel, trial.config, trial.seconds, trial.spread, trial.error, trial.created
FROM devices AS device CROSS JOIN problems AS problem CROSS JOIN trials AS trial
WHERE trial.id = (
    SELECT best.id FROM trials AS best
    WHERE best.device_id = device.id AND best.problem_id = problem.id AND best.status = 'ok'
      AND best.plan_hash NOT IN (
          SELECT failed.plan_hash FROM trials AS failed
          WHERE failed.device_id = device.id AND failed.problem_id = problem.id
            AND failed.status IN ('build_failed', 'run_failed', 'wrong', 'timeout', 'crashed'))
    ORDER BY best.comparison DESC, best.place, best.seconds LIMIT 1)
"""


def upgrade() -> None:
    op.create_table(
        "devices",
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("fingerprint", sa.String, nullable=False, unique=True),
        sa.Column("name", sa.String, nullable=False),
        sa.Column("product", sa.String, nullable=False),
        sa.Column("profile", sa.JSON, nullable=False),
    )
    op.create_table(
        "problems",
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("spec", sa.String, nullable=False, unique=True),
        sa.Column("core", sa.String, nullable=False, index=True),
        sa.Column("family", sa.String, nullable=False),
        *(sa.Column(f"log_{size}", sa.Double, nullable=False) for size in ("batches", "m", "n", "k")),
    )
    op.create_index("problems_by_family", "problems", ["family", "log_m", "log_n", "log_k", "log_batches"])
    op.create_table(
        "trials",
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("device_id", sa.Integer, sa.ForeignKey("devices.id"), nullable=False),
        sa.Column("problem_id", sa.Integer, sa.ForeignKey("problems.id"), nullable=False),
        sa.Column("kernel", sa.String, nullable=False),
        sa.Column("config", sa.JSON, nullable=False),
        sa.Column("plan_hash", sa.String, nullable=False),
        sa.Column("status", sa.String, nullable=False),
        *(sa.Column(name, sa.Double) for name in ("seconds", "spread", "error")),
        sa.Column("message", sa.String),
        *(sa.Column(name, sa.Integer, nullable=False) for name in ("comparison", "place")),
        sa.Column("created", sa.DateTime, nullable=False),
    )
    op.create_index(
        "trials_best_first",
        "trials",
        ["device_id", "problem_id", "status", sa.text("comparison DESC"), "place", "seconds"],
    )
    op.execute(WINNERS)
