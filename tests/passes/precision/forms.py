"""Forces a form on every site that has it, by way of a plan."""

import json

import numpy as np
import onnx

import fuser
from tests.support import run


def in_form(model, form, samples, folder, precision="int8", **options):
    options = {"precision": precision, "samples": samples, "tune": False, "tolerance": 1, **options}
    plan = json.loads(fuser.optimize(model, **options).report.to_json())
    plan["decisions"][precision]["chosen"] |= {"forms": {}, "others": form}
    (folder / "plan.json").write_text(json.dumps(plan))
    result = fuser.optimize(model, plan=folder / "plan.json", **options)
    onnx.checker.check_model(result.model, full_check=True)
    return result


def forms_of(result):
    return {
        form for record in result.report.passes.values() for form in record.details.get("forms", {}).values()
    }


def relative_error(model, result, feeds):
    """The largest relative RMS error of an output, as written and as loaded."""
    return max(
        np.linalg.norm(np.float32(got) - want) / np.linalg.norm(np.float32(want))
        for optimized in (False, True)
        for want, got in zip(run(model, feeds), run(result, feeds, optimized), strict=True)
    )
