# The ringspar image with your environment in it, for a cluster's workers:
#   docker build --build-arg BASE=ringspar:0.1.0 --tag ringspar-docking examples
ARG BASE=ringspar:0.1.0
FROM ${BASE}

COPY docking.py /opt/environments/
# A worker imports only the modules named here.
ENV PYTHONPATH=/opt/environments \
    RINGSPAR_ALLOW_MODULES=docking
RUN ringspar check docking:Docking-v0
