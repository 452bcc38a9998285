"""The profile's PyTorch case: plain eager SGD. Run as `python -m ... BUNDLE MODEL`."""

import sys

import torch

from ..core.bundle import Bundle
from ..core.errors import UserError
from ..edge_client.commands import as_command
from ..edge_client.meters.memory import status_bytes
from ..edge_client.profile.case import print_measurement
from .calling import taking_rows
from .checking import example_batch
from .tracing.losses import row_losses
from .user_model import build


def main(path: str, model: str) -> None:
    manifest = Bundle(path).manifest
    torch.set_num_threads(1)
    torch.optim.SGD([torch.zeros(1, requires_grad=True)])  # its imports belong to the runtime
    before = status_bytes("RssAnon")
    module = build(model).module.train()
    if sum(parameter.numel() for parameter in module.parameters()) != manifest.parameters:
        raise UserError(f"{model} is not the model in {path}. Give the one that was exported, as --model.")
    optimiser = torch.optim.SGD(module.parameters(), lr=1e-6)
    x, y = example_batch(manifest.rows, manifest.batch_rows, None)

    def steps(count: int) -> None:
        for _ in range(count):
            optimiser.zero_grad()
            with taking_rows(module, manifest.rows):
                output = module(x)
            row_losses(output, y, manifest.rows, None).mean().backward()
            optimiser.step()

    print_measurement(steps, before)


if __name__ == "__main__":
    with as_command():
        main(*sys.argv[1:])
