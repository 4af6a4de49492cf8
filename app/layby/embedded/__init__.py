"""The PostgreSQL that Layby runs for itself when it is given no database."""

from layby.embedded.server import URL_FILE, embedded_postgres

__all__ = ["URL_FILE", "embedded_postgres"]
