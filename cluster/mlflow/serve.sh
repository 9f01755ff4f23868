#!/usr/bin/env bash
# An MLflow server on PostgreSQL with basic authentication. The username is admin.
set -euo pipefail
: "${MLFLOW_BACKEND_STORE_URI:?must be a PostgreSQL URI}"
: "${MLFLOW_AUTH_ADMIN_PASSWORD:?must be a password of at least 12 characters}"
: "${MLFLOW_FLASK_SERVER_SECRET_KEY:?must be a long random string}"
: "${MLFLOW_ARTIFACTS_DESTINATION:?must be a directory or an S3 URI}"

MLFLOW_AUTH_CONFIG_PATH=$(mktemp)
cat >"$MLFLOW_AUTH_CONFIG_PATH" <<CONFIG
[mlflow]
default_permission = READ
database_uri = ${MLFLOW_BACKEND_STORE_URI//%/%%}
admin_username = admin
# Password verification takes longer than most requests.
auth_cache_ttl_seconds = 60
authorization_function = mlflow.server.auth:authenticate_request_basic_auth
CONFIG
export MLFLOW_AUTH_CONFIG_PATH MLFLOW_DISABLE_TELEMETRY=true MLFLOW_MODEL_CATALOG_URI=
export MLFLOW_SERVER_ENABLE_JOB_EXECUTION=false
# Under uvicorn, MLflow enables an assistant that runs shell commands on this host.
exec mlflow server --app-name basic-auth --gunicorn-opts=--threads=4 --host 127.0.0.1 "$@"
