"""`ringspar play`: a page on which a person plays one side against a run's policies."""
