"""The PostgreSQL that Layby runs for itself when it is given no database."""

from layby.embedded.server import URL_FILE, EmbeddedPostgres, embedded_postgres

__all__ = ["URL_FILE", "EmbeddedPostgres", "embedded_postgres"]
