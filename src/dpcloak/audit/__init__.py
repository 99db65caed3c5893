"""Empirical checks of a privacy claim, on made-up data. No real budget is touched.

An audit can show that a claim is false. It cannot show that one is true.
"""

from dpcloak.audit.black_box import mechanism
from dpcloak.audit.finding import Finding
from dpcloak.audit.separately import product

__all__ = ["Finding", "mechanism", "product"]
