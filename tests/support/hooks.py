"""A look inside the aggregator, for tests that need more than `on_round` tells."""


def each_round(look):
    """An `on_tick` that calls `look(aggregator)` once after each round of a new run."""
    seen = {0}

    def on_tick(aggregator):
        if aggregator.history.round not in seen:
            seen.add(aggregator.history.round)
            look(aggregator)

    return on_tick
