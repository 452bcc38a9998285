"""The time to a given accuracy over a slow link, beside Flower."""
