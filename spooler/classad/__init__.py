"""The ClassAd language, in which jobs and nodes say what they need and prefer.

`parse` turns text into an `Expression`. An `Ad` maps names, in any letter case, to values or
expressions. `evaluate` works an expression out between two ads, MY and TARGET; the scheduler
matches a job with a node in this way, whichever dialect the job came from.

Invariants:

- Only parsing raises, with `ClassAdError`. An evaluation gives a value, which is `UNDEFINED` for a
  missing attribute and `ERROR` for a wrong operation.
- Users write the expressions and the spooler's one thread evaluates them, so each evaluation has a
  `Budget`. One that exceeds it gives `ERROR`.
- Nothing does I/O or reads a clock: the caller passes the time.

Read it in this order:

1. Syntax: `values.py`, `tokens.py`, `syntax_tree.py`, `parser.py` and `ad.py`.
2. Meaning: `budget.py`, `evaluation.py` and `operators.py`.
3. Functions: the table in `functions.py`, then `numbers.py`, `strings.py` and `patterns.py`.
4. For explanations and listings: `inspection.py`.
"""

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
