"""Every release method. `dpcloak methods` prints this list, and the privacy tests walk it."""

from dataclasses import asdict, dataclass
from typing import Any

from dpcloak.errors import Error, choices_hint


@dataclass(frozen=True)
class Method:
    kind: str
    name: str
    unit: str
    default: bool
    reference: str


_CALIBRATING = (
    "Dwork, McSherry, Nissim and Smith 2006, Calibrating Noise to Sensitivity in Private Data Analysis"
)
_CHOOSING = "Hay, Machanavajjhala, Miklau, Chen and Zhang 2016, Principled Evaluation with DPBench"
_GRIDS = "Qardaji, Yang and Li 2013, Differentially Private Grids for Geospatial Data"
_SPATIAL = "Cormode, Procopiuc, Srivastava, Shen and Yu 2012, Differentially Private Spatial Decompositions"
_TRAFFIC = "Fan, Xiong and Sunderam 2013, Differentially Private Multi-dimensional Time Series Release"
_DP_SGD = "Abadi and others 2016, Deep Learning with Differential Privacy"
_FLIPPING = "After Warner 1965, Randomized Response"
_PROJECTING = "Kenthapadi, Korolova, Mironov and Mishra 2013, Privacy via the Johnson-Lindenstrauss Transform"

# The first of each kind is its default.
_REFERENCES = {
    "synthetic": {
        "aim": "McKenna, Mullins, Sheldon and Miklau 2022, AIM: An Adaptive and Iterative Mechanism for "
        "Differentially Private Synthetic Data",
        "mst": "McKenna, Miklau and Sheldon 2021, Winning the NIST Contest",
        "independent": _CALIBRATING,
    },
    "linked": {"aim": "After Cai, Xiao and Cormode 2023, PrivLava"},
    "histogram": {
        "auto": _CHOOSING,
        "identity": _CALIBRATING,
        "zoom": f"After {_GRIDS}",
        "hierarchy": "Hay, Rastogi, Miklau and Suciu 2010, Boosting the Accuracy of Differentially Private Histograms",
        "dpcube": "Xiao, Xiong, Fan, Goryczka and Li 2014, DPCube",
        "privelet": "Xiao, Wang and Gehrke 2010, Differential Privacy via Wavelet Transforms",
        "filter-priority": "Cormode, Procopiuc, Srivastava and Tran 2012, Differentially Private Summaries for "
        "Sparse Data",
        "fourier": "Rastogi and Nath 2010, Differentially Private Aggregation of Distributed Time-Series",
        "php": "Ács, Castelluccia and Chen 2012, Differentially Private Histogram Publishing through Lossy Compression",
        "dawa": "After Li, Hay, Miklau and Wang 2014, A Data- and Workload-Aware Algorithm for Range Queries",
        "hdmm": "McKenna, Miklau, Hay and Machanavajjhala 2018, Optimizing Error of High-Dimensional Statistical "
        "Queries",
    },
    "map": {
        "auto": _CHOOSING,
        "zoom": f"After {_GRIDS}",
        "quadtree": _SPATIAL,
        "kdtree": _SPATIAL,
        "adaptive-grid": _GRIDS,
        "privtree": "Zhang, Xiao and Xie 2016, PrivTree",
        "onthemap": "Machanavajjhala and others 2008, Privacy: Theory meets Practice on the Map",
    },
    "series": {
        "auto": _TRAFFIC,
        "gaussian": "Canonne, Kamath and Steinke 2020, The Discrete Gaussian for Differential Privacy",
        "laplace": _CALIBRATING,
        "kalman": f"After {_TRAFFIC}",
        "spatial": f"After {_TRAFFIC}",
        "fast": "Fan and Xiong 2014, An Adaptive Approach to Real-Time Aggregate Monitoring with Differential Privacy",
        "running-total": "Chan, Shi and Song 2011, Private and Continual Release of Statistics; Fichtenberger, "
        "Henzinger and Upadhyay 2023, Constant Matters",
    },
    "vectors": {
        "auto": _PROJECTING,
        "moments": "Dwork, Talwar, Thakurta and Zhang 2014, Analyze Gauss",
        "compressed-sensing": "Li, Zhang, Winslett and Yang 2011, Compressive Mechanism",
        "dppro": "After Xu, Ren, Zhang, Qin and Ren 2017, DPPro",
    },
    "clusters": {
        "lloyd": "After Blum, Dwork, McSherry and Nissim 2005, Practical Privacy: The SuLQ Framework",
        "joint": "After Mazzone and others 2025, Privacy-Preserving Vertical K-Means Clustering",
    },
    "model": {"auto": _DP_SGD, "linear": _DP_SGD, "mlp": _DP_SGD},
    "images": {
        "mixture": "After Dwork, Talwar, Thakurta and Zhang 2014, Analyze Gauss",
        "dpgan": "Xie, Lin, Wang, Wang and Zhou 2018, Differentially Private Generative Adversarial Network; Bie, "
        "Kamath and Zhang 2023, Private GANs, Revisited",
        "imdpgan": "Gupta, Buduru and Kumaraguru 2020, imdpGAN",
    },
    "graph": {
        "auto": _FLIPPING,
        "spectral": _FLIPPING,
        "ppgd": "After Zhang and Ni 2019, Graph Embedding Matrix Sharing With Differential Privacy",
        "degrees": "After Day, Li and Lyu 2016, Publishing Graph Degree Distribution with Node Differential Privacy",
    },
}
_WEAKER_UNITS = {("vectors", "dppro"): "value", ("clusters", "joint"): "replace"} | {
    ("graph", own): "edge" for own in ("auto", "spectral", "ppgd")
}
METHODS = tuple(
    Method(kind, name, _WEAKER_UNITS.get((kind, name), "person"), not place, reference)
    for kind, named in _REFERENCES.items()
    for place, (name, reference) in enumerate(named.items())
)


def methods() -> list[dict[str, Any]]:
    """The list that `dpcloak methods --format json` prints."""
    return [asdict(method) for method in METHODS]


def find_method(kind: str, name: str | None) -> Method:
    """Without a name, the kind's default."""
    of_kind = {method.name: method for method in METHODS if method.kind == kind}
    if kind == "plan":
        raise Error(
            "A plan is no release of one table. Its owner runs it with `release plan`, or release_plan()."
        )
    if not of_kind:
        raise Error(f"There is no release kind {kind}. {choices_hint(str(kind), (m.kind for m in METHODS))}")
    if name is None or name == "auto":
        return next(method for method in of_kind.values() if method.default)
    if str(name).lower() not in of_kind:
        raise Error(f"There is no method {name} for {kind}. Choose from: {', '.join(of_kind)}.")
    return of_kind[name.lower()]
