"""gRPC code that the client, the worker and the services share."""

import os

# gRPC's core writes failed handshakes and binds to standard error. Each is also raised as a
# one-line RingsparError.
os.environ.setdefault("GRPC_VERBOSITY", "NONE")
