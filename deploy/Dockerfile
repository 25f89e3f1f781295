# One image for gateways and vmhosts, with gVisor, QEMU and the default template. From the top of the checkout:
#
#   docker build --platform linux/amd64 -f deploy/Dockerfile -t berth .

FROM node:22-bookworm-slim AS page
WORKDIR /src/web
COPY web/package.json web/package-lock.json ./
RUN npm ci --include=dev --no-audit --no-fund
COPY protocol/openapi.yaml /src/protocol/
COPY web ./
RUN npm run build

# Go downloads the toolchain that deploy/gvisor/go.mod names.
FROM golang:1.26-bookworm AS gvisor
WORKDIR /src
COPY deploy/gvisor deploy/gvisor
RUN deploy/gvisor/compile.sh /compiled && deploy/gvisor/assemble.sh /compiled /gvisor

FROM golang:1.26-bookworm AS program
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
COPY --from=page /src/web/dist web/dist
ARG VERSION
RUN make -o web/dist/index.html berth .tools/prebuild VERSION="$VERSION"

# Stored sessions load only on the QEMU version that stored them, and a new Debian release changes it.
FROM debian:bookworm-slim AS system
RUN apt-get update \
	&& apt-get install -y --no-install-recommends ca-certificates curl e2fsprogs qemu-system-x86 tini \
	&& rm -rf /var/lib/apt/lists/*

# Building the default template takes root, which a vmhost in this image does not have.
FROM system AS template
RUN apt-get update && apt-get install -y --no-install-recommends mmdebstrap
COPY --from=program /src/.tools/prebuild /usr/local/bin/
# Mirrors for the npm, uv and ipykernel that it downloads. Nothing of this stage's settings reaches the image.
ARG PIP_INDEX_URL
ARG npm_config_registry
# Only its files stay. A vmhost makes each runtime's root of them, which takes seconds and no privileges.
RUN BERTH_CACHE=/built prebuild && rm -r /built/images/default-*-*

FROM system
# A new volume takes its owner from the folder that it is mounted on. Those under /keys are for docker-compose.yml.
RUN useradd --uid 1000 --user-group --home-dir /var/lib/berth --shell /usr/sbin/nologin berth \
	&& install -d -o berth -g berth /var/lib/berth /var/lib/berth/keys /keys/gateway /keys/vmhost /keys/stores
COPY --from=template /built/images /usr/share/berth/images
COPY LICENSE /usr/share/doc/berth/
COPY --from=gvisor /gvisor /usr/local/lib/berth/gvisor
COPY --chmod=755 deploy/entrypoint.sh /usr/local/bin/berth-entrypoint
COPY --from=program /src/bin/berth /usr/local/bin/berth
ENV BERTH_DATA=/var/lib/berth BERTH_CACHE=/var/lib/berth/cache
USER 1000:1000
EXPOSE 7681 7682
# The processes of a sandbox whose keeper is killed pass to the first process, which must reap them.
ENTRYPOINT ["tini", "--", "berth-entrypoint"]
CMD ["up", "--listen", "0.0.0.0:7681"]
