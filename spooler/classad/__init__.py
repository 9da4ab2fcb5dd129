"""The ClassAd language, in which jobs and nodes say what they need and prefer."""

from spooler.classad.ad import Ad, Expression, Value, parse
from spooler.classad.evaluation import evaluate, holds
from spooler.classad.inspection import clauses, references, unparse
from spooler.classad.tokens import ClassAdError
from spooler.classad.values import ERROR, UNDEFINED, quote

__all__ = [
    "ERROR",
    "UNDEFINED",
    "Ad",
    "ClassAdError",
    "Expression",
    "Value",
    "clauses",
    "evaluate",
    "holds",
    "parse",
    "quote",
    "references",
    "unparse",
]
