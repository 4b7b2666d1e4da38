"""One configuration model for files, flags, Python and gRPC."""
