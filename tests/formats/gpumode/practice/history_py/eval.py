import torch


def capture(graph, call):
    with torch.cuda.graph(graph):
        call()
