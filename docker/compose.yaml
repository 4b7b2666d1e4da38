# The whole stack on one machine. `make compose-up` generates the secrets first.
name: ringspar

x-hardened: &hardened
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  tmpfs: [/tmp]
  restart: unless-stopped

x-ringspar: &ringspar
  <<: *hardened
  image: ${IMAGE:-ringspar:0.1.0}
  pull_policy: never
  healthcheck:
    test: [CMD, python3, -c, "import urllib.request as u; u.urlopen('http://127.0.0.1:9100/metrics')"]
    interval: 10s
    start_period: 60s

services:
  ringspar-coordinator:
    <<: *ringspar
    command: [ringspar-coordinator]
    environment:
      RINGSPAR_LISTEN: 0.0.0.0:50051
      RINGSPAR_METRICS_LISTEN: 0.0.0.0:9100
      RINGSPAR_STORE: redis://ringspar-redis:6379
      RINGSPAR_TLS_CERT: /run/secrets/tls.crt
      RINGSPAR_TLS_KEY: /run/secrets/tls.key
      RINGSPAR_TOKEN: ${STACK_CLIENT_TOKEN:?run make compose-up}
      RINGSPAR_WORKER_TOKEN: ${STACK_WORKER_TOKEN:?run make compose-up}
      RINGSPAR_REDIS_PASSWORD: ${STACK_REDIS_PASSWORD:?run make compose-up}
    secrets: [tls.crt, tls.key]
    networks: [default, store]
    ports: ["127.0.0.1:50051:50051"]
    depends_on:
      ringspar-redis: {condition: service_healthy}

  ringspar-worker:
    <<: *ringspar
    # A container's host name is its id, which Docker's DNS resolves.
    command:
      - sh
      - -c
      - exec ringspar-worker --id "$$(hostname)" --advertise-host "$$(hostname)"
    environment:
      RINGSPAR_COORDINATOR: ringspar-coordinator:50051
      RINGSPAR_CA: /run/secrets/ca.crt
      RINGSPAR_RING_LISTEN: 0.0.0.0:5555
      RINGSPAR_METRICS_LISTEN: 0.0.0.0:9100
      RINGSPAR_WORKER_TOKEN: ${STACK_WORKER_TOKEN:?run make compose-up}
    secrets: [ca.crt]
    deploy:
      replicas: ${WORKERS:-2}

  ringspar-redis:
    <<: *hardened
    image: docker.io/library/redis:8.10.2
    user: "999:999"
    entrypoint: [redis-server, /etc/redis/redis.conf]
    environment:
      REDISCLI_AUTH: ${STACK_REDIS_PASSWORD:?run make compose-up}
    secrets:
      - {source: auth.conf, target: /etc/redis-auth/auth.conf}
    volumes:
      - ../k8s/base/redis/redis.conf:/etc/redis/redis.conf:ro
      - redis:/data
    networks: [store]
    healthcheck:
      test: [CMD-SHELL, "redis-cli ping | grep -q PONG"]
      interval: 5s
      start_period: 60s

  ringspar-prometheus:
    <<: *hardened
    image: docker.io/prom/prometheus:v3.17.0
    volumes:
      - ./prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ../k8s/base/prometheus/alerts.yml:/etc/prometheus/alerts.yml:ro
      - prometheus:/prometheus
    ports: ["127.0.0.1:9090:9090"]

  ringspar-grafana:
    <<: *hardened
    image: docker.io/grafana/grafana:13.4.1
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${STACK_GRAFANA_PASSWORD:?run make compose-up}
      PROMETHEUS_URL: http://ringspar-prometheus:9090
    volumes:
      - ../k8s/base/grafana/grafana.ini:/etc/grafana/grafana.ini:ro
      - ../k8s/base/grafana/datasource.yaml:/etc/grafana/provisioning/datasources/datasource.yaml:ro
      - ../k8s/base/grafana/provider.yaml:/etc/grafana/provisioning/dashboards/provider.yaml:ro
      - ../k8s/base/grafana/dashboards:/etc/grafana/dashboards:ro
      - grafana:/var/lib/grafana
    ports: ["127.0.0.1:3000:3000"]

networks:
  store: {internal: true}

volumes:
  redis:
  prometheus:
  grafana:

secrets:
  ca.crt: {file: ../.secrets/compose/ca.crt}
  tls.crt: {file: ../.secrets/compose/tls.crt}
  tls.key: {file: ../.secrets/compose/tls.key}
  auth.conf: {file: ../.secrets/compose/auth.conf}
