# One image for the operator, the sidecar and the guard. Any base with Node 24 on PATH will do.
# The defaults are the releases that the tests run on, which src/toolchain/catalog.js names too.
ARG BUILD_IMAGE=node:24.16.0-slim
ARG RUNTIME_IMAGE=node:24.16.0-slim
ARG GO_IMAGE=golang:1.26.3

# Both build stages run on the builder's own architecture, so no target needs an emulator.
FROM --platform=${BUILDPLATFORM} ${GO_IMAGE} AS guard
ARG TARGETARCH
WORKDIR /source
COPY guard .
RUN CGO_ENABLED=0 GOOS=linux GOARCH=${TARGETARCH} \
    go build -trimpath -buildvcs=false -ldflags='-s -w' -o /out/leasehold-guard . \
    && sh notices.sh > /out/THIRD-PARTY-NOTICES.txt

FROM --platform=${BUILDPLATFORM} ${BUILD_IMAGE} AS build
WORKDIR /source
COPY package.json package-lock.json .npmrc ./
RUN npm ci --include=dev --ignore-scripts --no-audit --no-fund
COPY tsconfig.json ./
COPY scripts/build.js scripts/notices.js scripts/
COPY src src
RUN node scripts/build.js /out/app \
    && echo '{"type":"module"}' > /out/app/package.json \
    && mkdir /out/bin && ln -s /app/leasehold.js /out/bin/leasehold

# A release builds only this stage, with its own files in place of each /out: scripts/release/image.ts.
FROM ${RUNTIME_IMAGE}
LABEL org.opencontainers.image.title="Leasehold" \
      org.opencontainers.image.description="Distributed locks and leader election for Kubernetes"
COPY --from=build /out/app /app
COPY --from=build /out/bin /usr/local/bin
COPY --from=guard /out/leasehold-guard /usr/local/bin/
COPY --from=guard /out/THIRD-PARTY-NOTICES.txt /usr/share/doc/leasehold-guard/
ENV NODE_ENV=production
# Numeric, so that the kubelet can verify runAsNonRoot. Nothing writes to the root file system.
USER 65532:65532
# No shell stands between the kubelet's signals and the process.
ENTRYPOINT ["node", "/app/leasehold.js"]
CMD ["--help"]
