# Build this image from the repository's root: docker build -f deploy/Dockerfile -t fedids .
FROM python:3.12-slim AS build
# The default is PyTorch's CPU build, which is far smaller than the CUDA build.
# For a GPU, leave the index empty: --build-arg TORCH_INDEX=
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
