# PostgreSQL makes a cluster, starts, and answers by socket and by TCP.
# needs: /usr/lib/postgresql/*/bin/initdb psql
# packages: postgresql
# not as root: PostgreSQL refuses root

# --- run
bin=$(printf '%s\n' /usr/lib/postgresql/*/bin | tail -1)
"$bin/initdb" --no-sync --auth=trust -D data >/dev/null
"$bin/pg_ctl" -s -D data -l server.log -o "-p 5544 -k $PWD" start || { cat server.log >&2; exit 1; }
psql -h "$PWD" -p 5544 postgres -c 'create table t as select generate_series(1, 100000) n'
psql -h localhost -p 5544 postgres -Atc 'select sum(n) from t'
"$bin/pg_ctl" -s -D data stop
