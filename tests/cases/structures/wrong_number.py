"""Only the Python number is wrong."""

from torch import nn


class ModelNew(nn.Module):
    def forward(self, x, p, mask):
        logs = x * p.log() * mask
        return {"logs": logs, "stats": (logs.mean(), (logs > 0).sum(1)), "width": 200}
