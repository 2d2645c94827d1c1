# A front end, two workers and three nodes of NATS.
#
#   FUMEHOOD_BINARY=$(command -v fumehood) FUMEHOOD_TOKEN=... docker compose up -d
#
# Jobs have the languages of WORKER_IMAGE. Only the front end has a way out, or can be reached.

x-fumehood: &fumehood
  image: ${WORKER_IMAGE:-python:3-slim}
  init: true
  user: "65534:65534"
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  restart: unless-stopped
  stop_grace_period: 75s
  volumes:
    - ${FUMEHOOD_BINARY:?the path of the fumehood command}:/usr/local/bin/fumehood:ro

x-nats: &nats
  image: ${NATS_IMAGE:-nats:2-alpine}
  entrypoint: [nats-server, --config, /etc/nats.conf]
  command: []
  cap_drop: [ALL]
  restart: unless-stopped

services:
  front:
    <<: *fumehood
    command: [fumehood, serve, --listen, "0.0.0.0:8642", --drain-timeout, 60s]
    environment:
      FUMEHOOD_QUEUE: &queue nats://nats1:4222,nats://nats2:4222,nats://nats3:4222
      FUMEHOOD_TOKEN: ${FUMEHOOD_TOKEN:?the token that clients must send}
    ports: ["127.0.0.1:${FUMEHOOD_PORT:-8642}:8642"]
    networks: [default, queue]
    healthcheck:
      test: [CMD, python3, -c, "import urllib.request as it; it.urlopen('http://127.0.0.1:8642/readyz')"]
      interval: 10s

  worker:
    <<: *fumehood
    command: [fumehood, worker, --policy, strict, --drain-timeout, 60s]
    environment:
      FUMEHOOD_QUEUE: *queue
      # Sandboxes that last stay here, until the container is removed.
      XDG_STATE_HOME: /var/tmp/state
    networks: [queue]
    deploy:
      replicas: 2

  nats1:
    <<: *nats
    environment: {NAME: nats1}
    volumes: ["./nats.conf:/etc/nats.conf:ro", "nats1:/data"]
    networks: {queue: {}, routes: {aliases: [route1]}}

  nats2:
    <<: *nats
    environment: {NAME: nats2}
    volumes: ["./nats.conf:/etc/nats.conf:ro", "nats2:/data"]
    networks: {queue: {}, routes: {aliases: [route2]}}

  nats3:
    <<: *nats
    environment: {NAME: nats3}
    volumes: ["./nats.conf:/etc/nats.conf:ro", "nats3:/data"]
    networks: {queue: {}, routes: {aliases: [route3]}}

networks:
  queue: {internal: true}
  routes: {internal: true}

volumes:
  nats1:
  nats2:
  nats3:
