"""The benchmarks, a folder each. Run one from the root of the checkout: `python -m benchmarks.scale --help`."""
