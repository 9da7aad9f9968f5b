# The gateway on PostgreSQL. docs/how-to/containers.md says how to make the secrets.
name: mcp-gateway

services:
  gateway:
    image: ${GATEWAY_IMAGE:-mcp-gateway}
    # The image is one that you built, so a public one of the same name must not stand in for it.
    pull_policy: never
    restart: unless-stopped
    depends_on:
      postgres: {condition: service_healthy}
    ports: ["127.0.0.1:7890:7890"]
    environment:
      GATEWAY_MASTER_KEY_FILE: /run/secrets/master-key
    secrets: [master-key, admin-token, database-password]
    volumes:
      # The folder, since a mounted file does not follow an editor's rename.
      - ./config:/etc/mcp-gateway:ro
      - home:/var/lib/mcp-gateway
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    security_opt: [no-new-privileges]
    # Longer than limits.drain_secs.
    stop_grace_period: 45s

  postgres:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: gateway
      POSTGRES_PASSWORD_FILE: /run/secrets/database-password
    secrets: [database-password]
    volumes:
      - database:/var/lib/postgresql/data
    healthcheck:
      # Over TCP, which the server that only sets up the database does not offer.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=gateway]
      interval: 2s
      retries: 30

secrets:
  master-key: {file: secrets/master-key}
  admin-token: {file: secrets/admin-token}
  database-password: {file: secrets/database-password}

volumes:
  home:
  database:
