"""The owner's tools for re-identification risk and classical anonymisation.

They see raw data. **Nothing that they give is differentially private**, and they charge no budget.
"""

from dpcloak.risk.anonymizing import Anonymized, anonymize
from dpcloak.risk.integral import integral_statistics
from dpcloak.risk.reporting import report

__all__ = ["Anonymized", "anonymize", "integral_statistics", "report"]
