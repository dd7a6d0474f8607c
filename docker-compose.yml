# The gateway, PostgreSQL and Redis, for workers that run natively on Macs. There is no default secret:
#
#   (umask 077; for name in RUSSET_SECRET_KEY POSTGRES_PASSWORD REDIS_PASSWORD; do
#      echo "$name=$(openssl rand -hex 32)"; done >> .env)
#   docker compose up -d
#   docker compose logs gateway           # the admin's password and a first API key
#   docker compose exec gateway russet workers invite studio     # the token for that Mac
#
# For a worker on this machine's CPU:
#
#   echo "CPU_WORKER_TOKEN=$(docker compose exec -T gateway russet workers invite cpu)" >> .env
#   docker compose --profile cpu up -d
#
# Any other RUSSET_* setting in .env reaches the gateway. docs/fleet.md has the rest.

name: russet

x-redis-url: &redis-url
  RUSSET_REDIS_URL: redis://:${REDIS_PASSWORD:?set it in .env, as the top of docker-compose.yml shows}@redis:6379/0

x-russet: &russet
  init: true
  restart: unless-stopped
  stop_grace_period: 45s # Longer than RUSSET_DRAIN_SECONDS, so that running replies can finish.
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

services:
  gateway:
    <<: *russet
    build: {context: ., target: gateway}
    env_file:
      - {path: .env, required: false}
      - {path: providers.env, required: false} # The keys of outside models, one VAR=KEY a line.
    environment:
      <<: *redis-url
      # Invitations carry this one, since a Mac does not know the host `redis`.
      RUSSET_WORKER_REDIS_URL: ${RUSSET_WORKER_REDIS_URL:-redis://:${REDIS_PASSWORD}@${REDIS_ADDRESS:-127.0.0.1}:${REDIS_PORT:-6379}/0}
      RUSSET_DATABASE_URL: postgres://russet:${POSTGRES_PASSWORD:?set it in .env, as the top of docker-compose.yml shows}@postgres:5432/russet
      RUSSET_SECRET_KEY: ${RUSSET_SECRET_KEY:?set it in .env, as the top of docker-compose.yml shows}
    ports: ["${GATEWAY_ADDRESS:-127.0.0.1}:${GATEWAY_PORT:-8000}:8000"]
    volumes: ["gateway:/data"]
    healthcheck:
      test: ["CMD", "python", "-c", "import urllib.request as r; r.urlopen('http://127.0.0.1:8000/healthz', timeout=4)"]
      interval: 10s
      timeout: 5s
      start_period: 60s
    depends_on:
      postgres: {condition: service_healthy}
      redis: {condition: service_healthy}

  postgres:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: russet
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it in .env, as the top of docker-compose.yml shows}
    volumes: ["postgres:/var/lib/postgresql/data"]
    healthcheck:
      # Over TCP, because the server that sets up a new volume listens on its socket alone.
      test: ["CMD", "pg_isready", "--host", "127.0.0.1", "--username", "russet"]
      interval: 5s
      timeout: 5s
      start_period: 30s

  redis:
    image: redis:7
    restart: unless-stopped
    # Nothing in it needs to survive a restart: so no disk.
    command: ["redis-server", "--save", "", "--appendonly", "no", "--requirepass", "${REDIS_PASSWORD}"]
    tmpfs: [/data]
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD}
    # For workers on other machines, set REDIS_ADDRESS to this machine's address on a private network.
    ports: ["${REDIS_ADDRESS:-127.0.0.1}:${REDIS_PORT:-6379}:6379"]
    healthcheck:
      test: ["CMD-SHELL", "redis-cli ping | grep -q PONG"]
      interval: 5s
      timeout: 5s

  worker:
    <<: *russet
    profiles: [cpu]
    stop_grace_period: 75s # After that drain, writing the prefix cache to disk may take 30 s.
    build: {context: ., target: worker}
    environment:
      <<: *redis-url
      RUSSET_JOIN_TOKEN: ${CPU_WORKER_TOKEN:-}
      HF_TOKEN:
      RUSSET_MEMORY_GB:
      RUSSET_DISK_CACHE_GB:
    volumes: ["worker:/data"]
    healthcheck:
      test: ["CMD", "russet", "doctor", "--worker", "cpu"]
      interval: 60s
      timeout: 30s
      start_period: 30s
    depends_on:
      redis: {condition: service_healthy}

volumes:
  gateway:
  postgres:
  worker:
