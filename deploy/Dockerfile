# Build from the repository's root: docker build -f deploy/Dockerfile -t fedids .
FROM python:3.12-slim AS build
# PyTorch's CPU build is a tenth of the size. For a GPU, pass --build-arg TORCH_INDEX= (empty).
ARG TORCH_INDEX=https://download.pytorch.org/whl/cpu
RUN python -m venv /opt/fedids \
 && /opt/fedids/bin/pip install --no-cache-dir ${TORCH_INDEX:+--index-url "$TORCH_INDEX"} "torch>=2.11,<2.14"
COPY . /source
RUN /opt/fedids/bin/pip install --no-cache-dir /source

FROM python:3.12-slim
COPY --from=build /opt/fedids /opt/fedids
RUN useradd --system --uid 10001 fedids
USER fedids
ENV PATH=/opt/fedids/bin:$PATH HOME=/tmp
ENTRYPOINT ["fedids"]
