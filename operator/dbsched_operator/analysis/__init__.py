"""Judges a canary from the agents' windows. The method is described in docs/analysis.md."""

from dbsched_operator.analysis.checks import QueryResult
from dbsched_operator.analysis.judgement import is_due, judge
from dbsched_operator.analysis.traffic import Traffic, Work, survey
from dbsched_operator.analysis.trial import Trial

__all__ = ["QueryResult", "Traffic", "Trial", "Work", "is_due", "judge", "survey"]
