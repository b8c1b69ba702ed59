from itertools import cycle

import torch

from ensembayes.samplers.cuda_graph import Captured


def test_live_graphs_never_share_one_of_the_pool_s_streams(monkeypatch):
    pool, calls = cycle("ab"), []
    monkeypatch.setattr(torch.cuda, "Stream", lambda _: next(pool))
    graphs = [Captured(torch.device("cuda")) for _ in range(3)]
    assert [graph.stream for graph in graphs] == ["a", "b", None]
    graphs[2](lambda: calls.append("plain"))
    del graphs[1]
    assert (Captured(torch.device("cuda")).stream, calls) == ("b", ["plain"])
