"""Made-up graphs, and workspaces that hold them as the table `t`."""

import numpy as np
import pyarrow as pa
from support import edit_catalog, make_workspace

ENDS = ["source", "target"]


def edge_table(edges, kind=None):
    columns = [pa.array([edge[end] for edge in edges], kind or pa.int64()) for end in (0, 1)]
    return pa.table(columns, names=ENDS)


def communities(nodes, inside, between, seed=0):
    """Two of them, the even and the odd nodes, with these chances of an edge."""
    low, high = np.triu_indices(nodes, 1)
    kept = np.random.default_rng(seed).random(len(low)) < np.where((low + high) % 2, between, inside)
    return list(zip(low[kept].tolist(), high[kept].tolist(), strict=True))


def by_node(folder, edges, **settings):
    table = edges if isinstance(edges, pa.Table) else edge_table(edges)
    return make_workspace(folder, table, person=ENDS, **{"facts": {}} | settings)


def by_edge(folder, edges, nodes, budget="epsilon = 1e9, delta = 0.1", **settings):
    """`nodes` is their number, or the facts of both columns."""
    facts = {"min": 0, "max": nodes - 1} if isinstance(nodes, int) else nodes
    workspace = by_node(folder, edges, facts=dict.fromkeys(ENDS, facts), **settings)
    edit_catalog(workspace, "[tables.t]\n", f'[tables.t]\nunit = "edge"\nbudget = {{ {budget} }}\n')
    workspace.amend_ledger()
    workspace.load()
    return workspace
