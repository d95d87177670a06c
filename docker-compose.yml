# docs/how-to/deployment.md has the steps. Nothing here has a default secret.
# A variable with no value is passed on only if .env or the shell sets it.
x-buckets: &buckets
  AWS_ACCESS_KEY_ID:
  AWS_SECRET_ACCESS_KEY:
  AWS_SESSION_TOKEN:
  AWS_DEFAULT_REGION:
  AWS_REGION:
  AWS_ENDPOINT_URL:
  AWS_EC2_METADATA_DISABLED:
  GOOGLE_APPLICATION_CREDENTIALS:  # /credentials/NAME, for the file credentials/NAME here
  GOOGLE_CLOUD_PROJECT:
  NO_GCE_CHECK:

x-worker: &worker
  command: [worker, --accelerator, cpu]
  init: true
  restart: unless-stopped
  stop_grace_period: 2m  # for its job to save and upload its step
  depends_on:
    server: {condition: service_healthy}
  environment:
    <<: *buckets
    GRADRAIL_ALLOW_URI:
    GRADRAIL_ALLOW_CODE:
    GRADRAIL_ALLOW_MODEL:
    HF_TOKEN:
    HF_ENDPOINT:
    HF_HUB_OFFLINE:
    HF_HOME: /data/huggingface
    GRADRAIL_URL: http://server:8470
    GRADRAIL_TOKEN: ${GRADRAIL_WORKER_TOKEN:-}
    GRADRAIL_CACHE: /data/cache
    GRADRAIL_HEALTH_FILE: /tmp/healthy
    GRADRAIL_LOG_FORMAT: json
  volumes: ["cache:/data", "./credentials:/credentials:ro"]
  healthcheck:
    test: [CMD-SHELL, 'test -n "$$(find "$$GRADRAIL_HEALTH_FILE" -mmin -1)"']
    interval: 30s
    start_period: 3m

services:
  postgres:
    image: postgres:17
    user: postgres
    restart: unless-stopped
    environment:
      POSTGRES_USER: gradrail
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it in .env}
    volumes: ["database:/var/lib/postgresql/data"]
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, gradrail]
      interval: 5s
      retries: 12

  server:
    build: .
    command: [serve]
    init: true
    restart: unless-stopped
    depends_on:
      postgres: {condition: service_healthy}
    environment:
      <<: *buckets
      GRADRAIL_WEBHOOK_URL:
      GRADRAIL_LEASE_SECONDS:
      GRADRAIL_MAX_QUEUED:
      GRADRAIL_MAX_STREAMS:
      GRADRAIL_HOST: 0.0.0.0
      GRADRAIL_DATABASE_URL: postgresql://gradrail@postgres:5432/gradrail
      PGPASSWORD: ${POSTGRES_PASSWORD:?set it in .env}
      GRADRAIL_STORE_URL: ${GRADRAIL_STORE_URL:-/data/files}
      GRADRAIL_LOG_FORMAT: json
    ports: ["${GRADRAIL_PUBLISH:-127.0.0.1:8470}:8470"]
    volumes: ["files:/data", "./credentials:/credentials:ro"]
    healthcheck:
      test: [CMD, python, -c, "import httpx2; httpx2.get('http://127.0.0.1:8470/healthz', trust_env=False).raise_for_status()"]
      interval: 10s
      start_period: 30s

  worker:
    <<: *worker
    build: {context: ., args: {EXTRAS: "cpu,s3,gcs"}}

  worker-gpu:
    <<: *worker
    profiles: [gpu]
    build: {context: ., args: {EXTRAS: "cuda,s3,gcs"}}
    command: [worker, --accelerator, gpu]
    # NCCL needs shared and pinned memory, of which Docker allows too little by default.
    shm_size: 2gb
    ulimits: {memlock: -1}
    deploy:
      resources:
        reservations:
          devices: [{driver: nvidia, count: all, capabilities: [gpu]}]

  worker-tpu:
    <<: *worker
    profiles: [tpu]
    build: {context: ., args: {EXTRAS: "tpu,s3,gcs"}}
    command: [worker, --accelerator, tpu]
    privileged: true  # for the chips' device files
    ulimits: {memlock: -1}

volumes:
  database:
  files:
  cache:
