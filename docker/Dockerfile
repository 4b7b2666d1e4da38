# One image for the coordinator, the workers, the policy service and the command line.
ARG BASE=docker.io/library/python:3.14-slim-trixie

# Extracts the requirements, so that other edits do not invalidate the large layers.
FROM ${BASE} AS requirements
WORKDIR /requirements
COPY pyproject.toml constraints.txt ./
RUN grep '^torch==' constraints.txt > torch.txt \
 && python3 -c "import tomllib; print(*tomllib.load(open('pyproject.toml', 'rb'))['project']['dependencies'], sep='\n')" > requirements.txt

FROM ${BASE} AS dependencies
# PyPI's Linux build of PyTorch includes several GB of CUDA. Set this empty to install that build.
ARG TORCH_INDEX=https://download.pytorch.org/whl/cpu
# For builds behind a proxy or from a directory of wheels.
ARG PIP_CERT
ARG PIP_FIND_LINKS
COPY --from=requirements /requirements/torch.txt /requirements/
RUN python3 -m venv /opt/venv \
 && /opt/venv/bin/pip install --no-cache-dir --no-deps ${TORCH_INDEX:+--index-url "$TORCH_INDEX"} -r /requirements/torch.txt
COPY --from=requirements /requirements/requirements.txt /requirements/constraints.txt /requirements/
RUN /opt/venv/bin/pip install --no-cache-dir -r /requirements/requirements.txt -c /requirements/constraints.txt
# PettingZoo's games import pygame even when they do not render.
RUN /opt/venv/bin/pip install --no-cache-dir pygame-ce -c /requirements/constraints.txt

FROM dependencies AS wheel
ARG PIP_CERT
ARG PIP_FIND_LINKS
COPY . /source
RUN /opt/venv/bin/pip wheel --no-cache-dir --no-deps --wheel-dir /dist /source

FROM ${BASE}
# Numba keys its cache by CPU model; "generic" is the same on every machine.
ENV PATH=/opt/venv/bin:$PATH \
    PYTHONUNBUFFERED=1 \
    NUMBA_CPU_NAME=generic \
    NUMBA_CACHE_DIR=/tmp/numba-cache
# Slim base images omit the standard library's bytecode. pip compiles everything else.
RUN useradd --uid 10001 --user-group --home-dir /tmp --no-create-home ringspar \
 && python3 -m compileall -q -x 'test|site-packages' "$(python3 -c 'import sysconfig; print(sysconfig.get_path("stdlib"))')"
COPY --from=dependencies /opt/venv /opt/venv
COPY --from=wheel /dist /opt/dist
RUN pip install --no-cache-dir --no-deps --no-index /opt/dist/*.whl \
 && NUMBA_CACHE_DIR=/opt/numba-cache ringspar-worker --compile-only \
 && chmod -R a+rX /opt/numba-cache
COPY --chown=10001:10001 docker/entrypoint.sh /opt/entrypoint.sh
USER 10001:10001
WORKDIR /tmp
ENTRYPOINT ["/bin/sh", "/opt/entrypoint.sh"]
CMD ["ringspar", "--help"]
