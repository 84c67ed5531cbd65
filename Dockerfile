# One image for the operator and the sidecar. Any base with Node 24 on PATH will do.
ARG BUILD_IMAGE=node:24-slim
ARG RUNTIME_IMAGE=node:24-slim

FROM ${BUILD_IMAGE} AS build
WORKDIR /source
COPY package.json package-lock.json .npmrc ./
RUN npm ci --include=dev --ignore-scripts --no-audit --no-fund
COPY tsconfig.json ./
COPY scripts/build.js scripts/
COPY src src
RUN node scripts/build.js /out/app \
    && echo '{"type":"module"}' > /out/app/package.json \
    && mkdir /out/bin && ln -s /app/leasehold.js /out/bin/leasehold

FROM ${RUNTIME_IMAGE}
LABEL org.opencontainers.image.title="Leasehold" \
      org.opencontainers.image.description="Distributed locks and leader election for Kubernetes"
COPY --from=build /out/app /app
COPY --from=build /out/bin /usr/local/bin
ENV NODE_ENV=production
# Numeric, so that the kubelet can verify runAsNonRoot. Nothing writes to the root file system.
USER 65532:65532
# No shell stands between the kubelet's signals and the process.
ENTRYPOINT ["node", "/app/leasehold.js"]
CMD ["--help"]
