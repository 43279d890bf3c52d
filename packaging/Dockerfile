# From the top of the checkout: docker build -f packaging/Dockerfile -t rbpf:0.1.0 .
FROM debian:12-slim AS build
COPY scripts/packages/build.txt /tmp/
RUN apt-get update && xargs apt-get install -y --no-install-recommends dpkg-dev file </tmp/build.txt
COPY . /src
RUN cmake -S /src -B /build -G Ninja && cmake --build /build && cpack --config /build/CPackConfig.cmake

FROM debian:12-slim
COPY --from=build /build/rbpf_*.deb /tmp/
RUN apt-get update && apt-get install -y --no-install-recommends /tmp/rbpf_*.deb && rm -r /tmp/*.deb /var/lib/apt/lists/*
ENTRYPOINT ["rbpf"]
CMD ["agent"]
