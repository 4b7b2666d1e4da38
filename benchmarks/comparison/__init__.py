"""The figures of `ringspar report RUN RUN ...`."""
