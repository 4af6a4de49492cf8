# Two Layby nodes on one PostgreSQL. There are no default secrets, so make some first:
#
#   printf 'POSTGRES_PASSWORD=%s\nLAYBY_ADMIN_TOKEN=%s\n' $(openssl rand -hex 24) $(openssl rand -hex 24) > .env
#   docker compose up --build

x-node: &node
  build: .
  environment:
    LAYBY_DATABASE_URL: postgresql://layby@postgres/layby
    # Apart from the URL, where a password would need escaping.
    PGPASSWORD: ${POSTGRES_PASSWORD:?set it in .env}
    LAYBY_ADMIN_TOKEN: ${LAYBY_ADMIN_TOKEN:?set it in .env}
  depends_on:
    postgres:
      condition: service_healthy
  restart: unless-stopped
  stop_grace_period: 40s

services:
  postgres:
    image: postgres:17
    environment:
      POSTGRES_USER: layby
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it in .env}
    volumes:
      - postgres:/var/lib/postgresql/data
    healthcheck:
      # Over TCP, because the image's first-run set-up already answers on the socket.
      test: ["CMD", "pg_isready", "--host=127.0.0.1", "--username=layby"]
      interval: 2s
      retries: 30
    restart: unless-stopped

  layby-1:
    <<: *node
    ports:
      - 127.0.0.1:8080:8080

  layby-2:
    <<: *node
    ports:
      - 127.0.0.1:8081:8080

volumes:
  postgres:
