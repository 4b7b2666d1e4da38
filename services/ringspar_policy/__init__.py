"""Serves a trained policy over gRPC."""

import os

# Calls already run concurrently, and BLAS would ignore the CPU quota in sizing its thread pool.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
