"""Alembic's entry point. `layby.store.migrate` hands it a connection that holds the migration lock."""

from alembic import context

from layby.store.tables import metadata

context.configure(
    connection=context.config.attributes["connection"],
    target_metadata=metadata,
    version_table="layby_version",
)
context.run_migrations()
