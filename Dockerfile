# The builder runs on the build machine's own platform, and cross-compiles.
ARG GO_IMAGE=docker.io/library/golang:1.26
# The base needs nothing but CA certificates.
ARG BASE_IMAGE=gcr.io/distroless/static-debian13:nonroot

# A release replaces this stage with a folder that has the same files; see deploy/release/push.
FROM --platform=$BUILDPLATFORM $GO_IMAGE AS build
ARG TARGETARCH
ARG VERSION
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
RUN CGO_ENABLED=0 GOOS=linux GOARCH=$TARGETARCH go build -trimpath -tags grpcnotrace \
    -ldflags "-s -w -X github.com/larder/larder/cmd/larder/internal/server.version=$VERSION" -o /larder ./cmd/larder
RUN mkdir -p /root-files/data && chmod 775 /root-files/data

FROM $BASE_IMAGE
COPY --from=build /larder /usr/local/bin/larder
# The image's own user can write to /data, and so can any user that OpenShift chooses.
COPY --from=build --chown=65532:0 /root-files/ /
ENV PATH=/usr/local/bin:/usr/bin:/bin
USER 65532:65532
EXPOSE 5000 5001
ENTRYPOINT ["/usr/local/bin/larder"]
CMD ["serve", "--listen=:5000", "--admin-listen=:5001", "--data-dir=/data/larder"]
