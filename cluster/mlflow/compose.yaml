# A shared MLflow server on PostgreSQL. No password has a default. See docs/cluster.md.
services:
  database:
    image: postgres:18
    restart: unless-stopped
    environment:
      POSTGRES_USER: mlflow
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?letters and digits only}
    volumes: [database:/var/lib/postgresql]
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, mlflow]
      interval: 5s
  mlflow:
    build: {context: ../.., dockerfile: cluster/Dockerfile}
    restart: unless-stopped
    command: [serve-mlflow, --host, 0.0.0.0] # inside the container; `ports` controls external access
    depends_on:
      database: {condition: service_healthy}
    environment:
      MLFLOW_BACKEND_STORE_URI: postgresql+psycopg2://mlflow:${POSTGRES_PASSWORD}@database/mlflow
      MLFLOW_ARTIFACTS_DESTINATION: /home/ray/artifacts
      MLFLOW_AUTH_ADMIN_PASSWORD: ${MLFLOW_AUTH_ADMIN_PASSWORD:?at least 12 characters}
      MLFLOW_FLASK_SERVER_SECRET_KEY: ${MLFLOW_FLASK_SERVER_SECRET_KEY:?a long random text}
    ports: ["${MLFLOW_BIND:-127.0.0.1}:5000:5000"]
    volumes: [artifacts:/home/ray/artifacts]

volumes:
  database:
  artifacts:
