# PostgreSQL, Temporal's development server and two workers, for sessions on this machine. See docs/scaling.md.
#
#   PGPASSWORD=... WORKSPACE=/absolute/path docker compose -f deploy/compose.yaml up
name: acp-server

services:
  postgres:
    image: postgres:17
    environment:
      POSTGRES_USER: agent
      POSTGRES_PASSWORD: ${PGPASSWORD:?choose a password for the store}
      POSTGRES_DB: agents
    ports: ["127.0.0.1:5432:5432"]
    volumes: ["postgres:/var/lib/postgresql/data"]
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, agent, --dbname, agents]
      interval: 2s
      retries: 30

  temporal:
    image: temporalio/temporal:1.7.0
    command: [server, start-dev, --ip, 0.0.0.0, --db-filename, /home/temporal/temporal.db]
    ports: ["127.0.0.1:7233:7233", "127.0.0.1:8233:8233"]
    volumes: ["temporal:/home/temporal"]
    healthcheck:
      test: [CMD, temporal, operator, cluster, health]
      interval: 2s
      retries: 30

  worker:
    build:
      context: ..
      dockerfile_inline: |
        FROM python:3.15
        WORKDIR /source
        COPY pyproject.toml README.md LICENSE ./
        COPY protocol protocol
        COPY runtime runtime
        COPY clients clients
        COPY acp_server acp_server
        RUN pip install --no-cache-dir '.[temporal]' && install -d -m 1777 /var/lib/acp-server
    command: [acp-server, worker]
    init: true
    restart: unless-stopped
    user: ${WORKER_USER:-1000:1000}  # the owner of the workspace
    deploy:
      replicas: 2
    environment:
      ACP_SERVER_HOME: /var/lib/acp-server
      PGPASSWORD: ${PGPASSWORD}
      ANTHROPIC_API_KEY:
      OPENAI_API_KEY:
    configs:
      - {source: worker, target: /var/lib/acp-server/config.toml}
    volumes:
      - type: bind
        source: ${WORKSPACE:?name the folder that holds the workspaces}
        target: ${WORKSPACE}  # a child works at the same path as its parent
    depends_on:
      postgres: {condition: service_healthy}
      temporal: {condition: service_healthy}

configs:
  worker:
    content: |
      [store]
      url = "postgresql://agent@postgres/agents"

      [subagents.temporal]
      address = "temporal:7233"

volumes:
  postgres:
  temporal:
