ARG BUILDER=golang:1.26

FROM ${BUILDER} AS build
WORKDIR /src
# Modules first, so that this layer outlasts a change to the sources.
COPY go.mod go.sum ./
RUN go mod download
COPY . .
# What "braidmq version" prints. Go cannot work it out, since .git is not copied.
ARG VERSION=
RUN CGO_ENABLED=0 go build -trimpath \
        -ldflags "-s -w -X github.com/braidmq/braidmq/internal/platform/release.stamp=${VERSION}" \
        -o /out/braidmq ./cmd/braidmq \
    && mkdir /out/data

FROM scratch
COPY --from=build /out/braidmq /usr/local/bin/braidmq
COPY LICENSE /LICENSE
# A new volume takes its owner from this directory. A bind mount must be
# writable by user 65532.
COPY --from=build --chown=65532:65532 /out/data /data
# A number, so that Kubernetes can verify runAsNonRoot.
USER 65532:65532
# These beat a --config file, so change them with -e or with flags. On these addresses the
# node needs a password file, an admin token and a cluster key: see docs/deploy.md.
ENV PATH=/usr/local/bin \
    BRAIDMQ_DATA=/data \
    BRAIDMQ_MQTT=0.0.0.0:1883 \
    BRAIDMQ_HTTP=0.0.0.0:8080 \
    BRAIDMQ_CLUSTER=0.0.0.0:7883
VOLUME /data
EXPOSE 1883 8080 7883
# Healthy is ready, which needs a quorum: do not restart a node for being unhealthy.
HEALTHCHECK --interval=5s --timeout=3s --start-period=1m CMD ["/usr/local/bin/braidmq", "health"]
# Named, or Docker takes the SIGHUP of a reload for a stop, and does not restart the node after a crash.
STOPSIGNAL SIGTERM
ENTRYPOINT ["/usr/local/bin/braidmq"]
CMD ["serve"]
