"""From a run to model files that need no edgemapo."""
