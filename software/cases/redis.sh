# Redis answers by TCP and by socket, and saves its data.
# needs: redis-server redis-cli
# packages: redis-server

# --- run
redis-server --bind 127.0.0.1 --port 6400 --unixsocket "$PWD/redis.sock" --logfile server.log &
for _ in $(seq 100); do [ -S redis.sock ] || sleep 0.1; done
redis-cli -p 6400 rpush list a b c
redis-cli -s redis.sock lrange list 0 -1
redis-cli -p 6400 shutdown save
wait $!
head -c 5 dump.rdb
