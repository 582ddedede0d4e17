# In the checkout's top folder: docker build --file deploy/Dockerfile --tag perilune .
# This image has never been built: see docs/deploy.md.
FROM python:3.12-slim-bookworm AS wheel
COPY . /source
RUN pip wheel --no-deps --wheel-dir /wheels /source

FROM python:3.12-slim-bookworm
COPY constraints.txt /tmp/
COPY --from=wheel /wheels /tmp/wheels
RUN pip install --no-cache-dir --constraint /tmp/constraints.txt "$(echo /tmp/wheels/*.whl)[cluster,s3]"

RUN useradd --create-home --uid 1000 perilune
USER perilune
# A Ray head probes cloud metadata addresses unless this file exists.
RUN echo '{}' >/home/perilune/ray_bootstrap_config.yaml && mkdir /home/perilune/work
ENV RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=""
WORKDIR /home/perilune/work
CMD ["perilune", "--help"]
