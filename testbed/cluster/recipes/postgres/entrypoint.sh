#!/bin/bash
# The part of the official image's behaviour that our manifests use.
set -euo pipefail

if [[ $1 == postgres && ! -e $PGDATA/PG_VERSION ]]; then
  initdb --no-sync --auth=trust --pwfile=<(echo "$POSTGRES_PASSWORD")
  echo "host all all all scram-sha-256" >>"$PGDATA/pg_hba.conf"
  pg_ctl start --wait --options="-c listen_addresses="
  shopt -s nullglob
  for script in /docker-entrypoint-initdb.d/*.sql; do
    psql --set=ON_ERROR_STOP=1 --file="$script"
  done
  pg_ctl stop --wait
  echo "listen_addresses = '*'" >>"$PGDATA/postgresql.conf"
fi
exec "$@"
