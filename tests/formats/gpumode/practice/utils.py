import torch

SHARE = 0.25


def make_match_reference(reference, **limits):
    return lambda data, output: (torch.allclose(output, reference(data), **limits), "")
