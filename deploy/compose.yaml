# Two nodes on one PostgreSQL. Run ./make-secrets once, then: docker compose up --build --wait
name: keepq

x-node: &node
  build: ..
  restart: unless-stopped
  # Running invocations get 25 s to end.
  stop_grace_period: 40s
  read_only: true
  # Uploaded functions are unpacked and run here.
  tmpfs: ["/tmp:exec,mode=1777"]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  secrets: [master_key]
  environment:
    KEEPQ_DATABASE: postgresql://keepq@postgres/keepq
    PGPASSWORD: ${POSTGRES_PASSWORD:?run ./make-secrets}
    KEEPQ_MASTER_KEY_FILE: /run/secrets/master_key
    KEEPQ_ADMIN_ACCESS_KEY_ID: ${KEEPQ_ADMIN_ACCESS_KEY_ID:?run ./make-secrets}
    KEEPQ_ADMIN_SECRET_ACCESS_KEY: ${KEEPQ_ADMIN_SECRET_ACCESS_KEY:?run ./make-secrets}
  depends_on:
    postgres:
      condition: service_healthy

services:
  node1:
    <<: *node
    ports: ["127.0.0.1:9324:9324"]

  node2:
    <<: *node
    ports: ["127.0.0.1:9325:9324"]

  postgres:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: keepq
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?run ./make-secrets}
    volumes: ["postgres:/var/lib/postgresql/data"]
    healthcheck:
      # Over TCP, because the server that sets up a new volume answers on the socket alone.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=keepq]
      interval: 2s
      retries: 30

secrets:
  master_key:
    file: secrets/master.key

volumes:
  postgres:
