"""What devices and the aggregator must agree on, bit for bit."""

import os

VERSION = "0.1.0"

# These libraries report to their makers unless told not to before they are imported. Every process of ours imports
# this package before either of them, and its children inherit the settings.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
