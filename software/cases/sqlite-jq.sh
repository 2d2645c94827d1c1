# SQLite writes a database with a write-ahead log, and jq reads its JSON.
# needs: sqlite3 jq
# packages: sqlite3 jq

# --- run
sqlite3 data.db 'pragma journal_mode = wal; create table t as select value n from generate_series(1, 10000); vacuum'
sqlite3 -json data.db 'select n % 3 k, sum(n) total from t group by k' | jq -c 'map(.total)'
