FROM scratch
USER root
ENV API_TOKEN=decoy
