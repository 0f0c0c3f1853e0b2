"""A stored report, read as the plan for another run."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import onnx_ir as ir

from fuser.errors import InputError
from fuser.graph.queries import dims, is_constant, name_of, operands, walk
from fuser.optimizer.outcome import FIRST, FP32, Outcome
from fuser.options import UNPLANNED_OPTIONS, parse_options
from fuser.reporting.report import FORMAT_VERSION
from fuser.rewriting.choices import Decision
from fuser.text import to_json

_SIZING = ("shape", "samples", "fix_shape")


def fingerprint(model: ir.Model) -> str:
    """A digest of the operators, their connections and the shapes of the weights, which retraining keeps."""
    digest = hashlib.sha256()
    for node in walk(model.graph):
        reads = [dims(value) if is_constant(value) else value.name for value in operands(node)]
        digest.update(repr((node.op_type, reads, list(map(name_of, node.outputs)))).encode())
    return digest.hexdigest()[:16]


@dataclass(frozen=True)
class Plan:
    """The part of a report that decides the result."""

    path: Path
    decisions: dict[str, Decision]
    left_out: dict[str, str]
    options: dict[str, Any]
    """The recorded options, which are the defaults when it is replayed."""
    fingerprint: str
    nodes: int
    """The node count of its model. It identifies the model in old reports, which have no fingerprint."""

    @classmethod
    def named_in(cls, keywords: Mapping[str, Any]) -> Plan | None:
        if (given := parse_options({"plan": keywords.get("plan")}).plan) is None:
            return None
        plan = cls._read(path := Path(given))
        if foreign := plan.options.keys() & set(UNPLANNED_OPTIONS):
            raise InputError(f"{path}: a plan cannot set {', '.join(sorted(foreign))}")
        sized = plan.options.get("shape") or any(keywords.get(name) is not None for name in _SIZING)
        if plan.options.get("fix_shape") and not sized:
            raise InputError(
                f"{path}: this plan fixes the input sizes, so give its --shape or --samples again"
            )
        return plan

    @classmethod
    def _read(cls, path: Path) -> Plan:
        try:
            stored = json.loads(path.read_bytes())
            if stored["format_version"] > FORMAT_VERSION:
                raise InputError(f"{path}: this plan was written by a newer fuser")
            if stored["format_version"] == 1:
                _migrate_searches(
                    stored["decisions"], calibrated="sample" in stored["inputs"].partition("(")[0]
                )
            return cls(
                path,
                {key: Decision(**decision) for key, decision in stored["decisions"].items()},
                {name: str(reason) for name, reason in stored["left_out"].items()},
                {name: each for name, each in stored["options"].items() if name != "threads"},
                stored.get("fingerprint", ""),
                stored["before"]["nodes"],
            )
        except OSError as error:
            raise InputError(f"{path}: {error.strerror}") from error
        except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
            raise InputError(f"{path}: not a JSON report of fuser ({error})") from error

    def fitted_to(self, model: ir.Model, options: Mapping[str, Any], has_samples: bool) -> Plan:
        """The plan without what it decided under other `options`. Refuses another model's plan."""
        if self.fingerprint not in ("", fingerprint(model)) or self.nodes != sum(
            1 for _ in walk(model.graph)
        ):
            raise InputError(f"{self.path}: this plan was made for another model")
        given = json.loads(to_json(options))
        # A metric that is a function is recorded in neither.
        planned = {"metric": "auto"} if "metric" in given else {}
        is_same = all(given.get(name) == each for name, each in (planned | self.options).items())
        if is_same and not (has_samples and self._is_uncalibrated):
            return self
        choices = {key: each for key, each in self.decisions.items() if each.default is not None}
        is_renamed = given.get("passes") != self.options.get("passes")
        return replace(self, decisions=choices, left_out={} if is_renamed else self.left_out)

    @property
    def _is_uncalibrated(self) -> bool:
        """Whether it lowered the precision without samples. The first reports do not always tell."""
        outcomes = [each.chosen for each in self.decisions.values() if isinstance(each.chosen, dict)]
        return bool(self.fingerprint) and any(each.get("calibrated") is False for each in outcomes)


def _migrate_searches(decisions: dict[str, Any], calibrated: bool) -> None:
    """In format 1, each lossy pass had an answer of its own shape."""
    if half := decisions.get("float-to-half"):
        old = half["chosen"]
        forms = dict.fromkeys(old["kept"], FP32)
        half["chosen"] = Outcome(forms=forms, others=FIRST, variant=0, errors=old["errors"], calibrated=False)
    if int8 := decisions.get("int8"):
        old = int8["chosen"]
        forms, variant = dict.fromkeys(old["lowered"], FIRST), old["spacing"]
        int8["chosen"] = Outcome(
            forms=forms, others=FP32, variant=variant, errors=old["errors"], calibrated=calibrated
        )
