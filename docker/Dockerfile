# The Docker backend's default image: Python, Node and a shell.
#
#   docker build -t fumehood-sandbox docker
#
# Any Debian or Ubuntu image will do as the base. To pin one, pass the digest that you have checked:
# --build-arg BASE=debian@sha256:...
ARG BASE=debian:13-slim
FROM ${BASE}

RUN apt-get update \
 && apt-get install -y --no-install-recommends bash nodejs python3 \
 && rm -rf /var/lib/apt/lists/* \
 && find / -xdev -type f -perm /6000 -exec chmod a-s {} +

# nobody, who is also the user that fumehood chooses unless a grant needs its owner.
USER 65534:65534
WORKDIR /tmp
CMD ["sh"]
