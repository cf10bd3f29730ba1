# One image for the Prefect server, the Dask scheduler, the workers and the flow runner: all must have the same code.
ARG BASE_IMAGE=python:3.15-slim
FROM ${BASE_IMAGE}

# cpu, or a CUDA build of torch such as cu130. It brings its own CUDA libraries; the host needs only the driver.
ARG TORCH=cpu
ARG TORCH_INDEX=https://download.pytorch.org/whl/${TORCH}

# Triton builds its kernel launchers at run time, with a C compiler and the base image's Python headers.
RUN if [ "$TORCH" != cpu ]; then \
        apt-get update && apt-get install --yes --no-install-recommends gcc libc6-dev && rm -rf /var/lib/apt/lists/*; \
    fi

RUN useradd --create-home --uid 1000 distractor \
    && python3 -m venv /opt/venv \
    && install -d -o distractor /models /work
ENV PATH=/opt/venv/bin:$PATH

# Dependencies come first, so that a change to the code rebuilds only the last layer.
COPY constraints.txt /opt/source/
RUN pip install --no-cache-dir -c /opt/source/constraints.txt ${TORCH_INDEX:+--extra-index-url $TORCH_INDEX} torch
COPY pyproject.toml /opt/source/
RUN cd /opt/source \
    && python -c "import tomllib; print(*tomllib.load(open('pyproject.toml', 'rb'))['project']['dependencies'], sep='\n')" > requirements.txt \
    && pip install --no-cache-dir -c constraints.txt -r requirements.txt setuptools
COPY README.md /opt/source/
COPY src /opt/source/src
COPY flows /opt/source/flows
COPY tasks /opt/source/tasks
RUN pip install --no-cache-dir --no-deps --no-build-isolation /opt/source

# The last two keep Dask from handing freed memory back at once, which makes every tensor fault in anew.
ENV HF_HOME=/models \
    TRITON_CACHE_DIR=/models/triton \
    DO_NOT_TRACK=1 \
    PREFECT_SERVER_ANALYTICS_ENABLED=false \
    PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT=false \
    PREFECT_SERVER_UI_STATIC_DIRECTORY=/home/distractor/ui \
    MALLOC_TRIM_THRESHOLD_=1073741824 \
    MALLOC_MMAP_THRESHOLD_=33554432
USER distractor
WORKDIR /work
CMD ["distractor", "--help"]
