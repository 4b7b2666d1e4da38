"""The implementation of `make deploy` and `make compose-up`."""
