"""The first schema."""

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects.postgresql import JSON, JSONB

revision = "0001"
down_revision = None

ID = sa.Uuid(as_uuid=False)
NAME = sa.Text(collation="C")
TIME = sa.DateTime(timezone=True)


def upgrade() -> None:
    op.create_table(
        "bulk_items",
        sa.Column("bulk_id", ID, nullable=False),
        sa.Column("released", sa.Boolean(), nullable=False),
        sa.Column("subscription", NAME, nullable=False),
        sa.Column("entry_id", ID, nullable=False),
        sa.Column("rank", sa.BigInteger()),
        sa.Column("revision", sa.BigInteger()),
        sa.Column("replaced", sa.Boolean()),
        sa.PrimaryKeyConstraint("bulk_id", "released", "subscription", "entry_id"),
    )
    op.create_table(
        "bulks",
        sa.Column("id", ID, nullable=False),
        sa.Column("state", sa.Text(), nullable=False),
        sa.Column("busy", sa.Boolean(), nullable=False),
        sa.Column("body", JSONB(), nullable=False),
        sa.Column("visited_at", TIME, server_default=sa.text("now()"), nullable=False),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index("bulks_busy", "bulks", ["visited_at"], postgresql_where=sa.text("busy"))
    op.create_table(
        "details",
        sa.Column("entry_id", ID, nullable=False),
        sa.Column("detail", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("entry_id"),
    )
    op.create_table(
        "entries",
        sa.Column("id", ID, nullable=False),
        sa.Column("revision", sa.BigInteger(), nullable=False),
        sa.Column("from_version", sa.BigInteger(), nullable=False),
        sa.Column("from_position", sa.BigInteger()),
        sa.Column("through_version", sa.BigInteger(), nullable=False),
        sa.Column("through_position", sa.BigInteger()),
        sa.Column("failed_at", TIME, nullable=False),
        sa.Column("parked_at", TIME, nullable=False),
        sa.Column("changed_at", TIME, server_default=sa.text("now()"), nullable=False),
        sa.Column("retry_at", TIME),
        sa.Column("next_attempt_at", TIME),
        sa.Column(
            "queued_at",
            TIME,
            sa.Computed("coalesce(claim_expires_at, next_attempt_at, changed_at)", persisted=True),
        ),
        sa.Column("claim_expires_at", TIME),
        sa.Column("claim_id", ID),
        sa.Column("partition", sa.Integer(), nullable=False),
        sa.Column("retries", sa.Integer(), nullable=False),
        sa.Column("shard", sa.SmallInteger(), nullable=False),
        sa.Column("claim_requested", sa.Boolean()),
        sa.Column("skip_only", sa.Boolean(), nullable=False),
        sa.Column(
            "queue",
            NAME,
            sa.Computed(
                "CASE WHEN claim_id IS NOT NULL THEN 'claimed' WHEN request = 'retry' THEN 'requested' "
                "WHEN next_attempt_at IS NULL THEN 'unscheduled' ELSE 'scheduled' END",
                persisted=True,
            ),
        ),
        sa.Column("subscription", NAME, nullable=False),
        sa.Column("context", NAME, nullable=False),
        sa.Column("aggregate", NAME, nullable=False),
        sa.Column("tenant", NAME, nullable=False),
        sa.Column("aggregate_id", NAME, nullable=False),
        sa.Column("recoverable", sa.Text(), nullable=False),
        sa.Column("cause", NAME, nullable=False),
        sa.Column("request", sa.Text()),
        sa.Column("request_actor", sa.Text()),
        sa.Column("request_note", sa.Text()),
        sa.Column("retry_spec", JSONB()),
        sa.Column("reason", sa.Text(), nullable=False),
        sa.Column("metadata", sa.Text(), nullable=False),
        sa.Column("traceparent", sa.Text()),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index(
        "entries_key",
        "entries",
        ["subscription", "context", "aggregate", "tenant", "aggregate_id"],
        unique=True,
    )
    op.create_index(
        "entries_queue",
        "entries",
        ["queue", "subscription", "queued_at", "shard"],
        postgresql_where=sa.text("queued_at IS NOT NULL"),
    )
    op.create_table(
        "history",
        sa.Column("entry_id", ID, nullable=False),
        sa.Column("revision", sa.BigInteger(), nullable=False),
        sa.Column("at", TIME, server_default=sa.text("now()"), nullable=False),
        sa.Column("subscription", NAME, nullable=False),
        sa.Column("context", NAME, nullable=False),
        sa.Column("aggregate", NAME, nullable=False),
        sa.Column("tenant", NAME, nullable=False),
        sa.Column("aggregate_id", NAME, nullable=False),
        sa.Column("actor", sa.Text(), nullable=False),
        sa.Column("ending", sa.Text()),
        sa.Column("events", JSON(), nullable=False),
        sa.PrimaryKeyConstraint("entry_id", "revision"),
    )
    op.create_index("history_at", "history", ["at"])
    op.create_index(
        "history_resolved", "history", ["aggregate_id"], postgresql_where=sa.text("ending IS NOT NULL")
    )
    op.create_table(
        "nodes",
        sa.Column("id", NAME, nullable=False),
        sa.Column("role", sa.Text(), nullable=False),
        sa.Column("draining", sa.Boolean(), nullable=False),
        sa.Column("started_at", TIME, nullable=False),
        sa.Column("expires_at", TIME, nullable=False),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_table(
        "subscriptions",
        sa.Column("name", NAME, nullable=False),
        sa.Column("policy", JSONB(), nullable=False),
        sa.Column("paused", sa.Boolean(), server_default=sa.text("false"), nullable=False),
        sa.Column("secret", sa.Text()),
        sa.Column("previous_secret", sa.Text()),
        sa.Column("previous_secret_until", TIME),
        sa.Column(
            "has_endpoint",
            sa.Boolean(),
            sa.Computed("jsonb_array_length(policy -> 'endpoints') > 0", persisted=True),
        ),
        sa.Column(
            "max_retries",
            sa.Integer(),
            sa.Computed("(policy #>> '{retry_spec,max_retries}')::int", persisted=True),
        ),
        sa.Column(
            "notifies", sa.Boolean(), sa.Computed("policy ->> 'notify_url' IS NOT NULL", persisted=True)
        ),
        sa.Column("notify_after", TIME),
        sa.Column("storms", JSONB()),
        sa.Column("source_checked_at", TIME),
        sa.PrimaryKeyConstraint("name"),
    )
    op.create_table(
        "tokens",
        sa.Column("id", ID, nullable=False),
        sa.Column("digest", NAME, nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("role", sa.Text(), nullable=False),
        sa.Column("scope", JSONB(), nullable=False),
        sa.Column("created_at", TIME, server_default=sa.text("now()"), nullable=False),
        sa.Column("created_by", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("id"),
        sa.UniqueConstraint("digest"),
    )
    op.create_table(
        "sessions",
        sa.Column("digest", NAME, nullable=False),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("token_digest", NAME),
        sa.Column("seal", sa.Text(), nullable=False),
        sa.Column("expires_at", TIME, nullable=False),
        sa.ForeignKeyConstraint(["token_digest"], ["tokens.digest"], ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("digest"),
    )
    op.create_table(
        "notices",
        sa.Column("id", sa.BigInteger(), sa.Identity(always=False), nullable=False),
        sa.Column("subscription", NAME, nullable=False),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("count", sa.BigInteger(), nullable=False),
        sa.Column("sample", JSONB(), nullable=False),
        sa.Column("at", TIME, server_default=sa.text("now()"), nullable=False),
        sa.ForeignKeyConstraint(["subscription"], ["subscriptions.name"], ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index("notices_waiting", "notices", ["subscription", "id"])
    op.create_table(
        "shards",
        sa.Column("shard", sa.SmallInteger(), autoincrement=False, nullable=False),
        sa.Column("node_id", NAME),
        sa.ForeignKeyConstraint(["node_id"], ["nodes.id"], ondelete="SET NULL"),
        sa.PrimaryKeyConstraint("shard"),
    )
    op.create_table(
        "traffic",
        sa.Column("subscription", NAME, nullable=False),
        sa.Column("revision", sa.BigInteger(), nullable=False),
        sa.Column("state", JSONB(), nullable=False),
        sa.ForeignKeyConstraint(["subscription"], ["subscriptions.name"], ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("subscription"),
    )
    for table in ("entries", "details", "history"):
        op.execute(f"ALTER TABLE {table} SET (autovacuum_vacuum_scale_factor = 0.02)")
    op.execute("INSERT INTO shards SELECT generate_series(0, 63)")
