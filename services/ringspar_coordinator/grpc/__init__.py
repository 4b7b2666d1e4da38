"""The gRPC services, and their conversions from and to the state machines."""
