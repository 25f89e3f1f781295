# One image for gateways and vmhosts, with QEMU and the default template. From the top of the checkout:
#
#   docker build --platform linux/amd64 -f deploy/Dockerfile -t berth .

FROM node:22-bookworm-slim AS page
WORKDIR /src/web
COPY web/package.json web/package-lock.json ./
RUN npm ci --include=dev --no-audit --no-fund
COPY protocol/openapi.yaml /src/protocol/
COPY web ./
RUN npm run build

FROM golang:1.26-bookworm AS program
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
COPY --from=page /src/web/dist web/dist
ARG VERSION
RUN make -o web/dist/index.html build VERSION="$VERSION"

# Stored sessions load only on the QEMU version that stored them, and a new Debian release changes it.
FROM debian:bookworm-slim AS system
RUN apt-get update \
	&& apt-get install -y --no-install-recommends ca-certificates curl e2fsprogs qemu-system-x86 \
	&& rm -rf /var/lib/apt/lists/*

# Building the default template takes root, which a vmhost in this image does not have. berth doctor builds it.
FROM system AS template
RUN apt-get update && apt-get install -y --no-install-recommends mmdebstrap
COPY --from=program /src/bin/berth /usr/local/bin/berth
# A microVM needs only default-RECIPE-ext4, so the files that it was made of stay behind.
RUN BERTH_CACHE=/built BERTH_ACCELERATOR=emulated berth doctor --data /tmp/data \
	&& rm -r /built/images/default-????????????

FROM system
# A new volume takes its owner from the folder that it is mounted on. Those under /keys are for docker-compose.yml.
RUN useradd --uid 1000 --user-group --home-dir /var/lib/berth --shell /usr/sbin/nologin berth \
	&& install -d -o berth -g berth /var/lib/berth /var/lib/berth/keys /keys/gateway /keys/vmhost /keys/stores
COPY --from=template /built/images /usr/share/berth/images
COPY LICENSE /usr/share/doc/berth/
COPY --chmod=755 deploy/entrypoint.sh /usr/local/bin/berth-entrypoint
COPY --from=program /src/bin/berth /usr/local/bin/berth
ENV BERTH_DATA=/var/lib/berth BERTH_CACHE=/var/lib/berth/cache
USER 1000:1000
EXPOSE 7681 7682
ENTRYPOINT ["berth-entrypoint"]
CMD ["up", "--listen", "0.0.0.0:7681"]
