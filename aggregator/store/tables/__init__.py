"""One class for each subject in `run.sqlite`. Other code reaches them as attributes of a `Store`."""
