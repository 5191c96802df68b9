"""Each feature's time and peak memory, through the command line and through the Python API.

The large study has ten times the cases of a usual site in the public studies. Training is cut to
a few rounds, since a round's time does not depend on their number.
"""

import sys
from pathlib import Path

from benchmarks.support.timing import cost_of, cost_of_call, cost_of_python, heading, row

#: The cases of the small and of the large study. Each has three sites.
CASES = {"detect": (120, 2160), "classify": (120, 1410), "synthesize": (15, 90)}
ONNX = Path(__file__).parents[1] / "peers" / "with_onnx.py"
SHORT = {"federation.rounds": 2, "federation.local_steps": 4}
PAPER_SIZE = {"detect": 224, "classify": 224, "synthesize": 128}


def ours(task, title, verb, *paths, out=None, settings=None):
    """A row of the table. `out` gets the command line's results."""
    words = [*paths, *(["--out", out] if out else [])]
    words += [
        word for key, value in (settings or {}).items() for word in ("--set", f"{key}={value}")
    ]
    command = cost_of("report" if verb == "write_report" else verb, *words)
    keywords = {"overrides": settings} if settings else {}
    call = cost_of_call(
        "speed_parts.api", "seconds", task, verb, *paths, *[f"{out}-api"] * bool(out), **keywords
    )
    row(title, f"{command.seconds:.1f}", f"{float(call.said):.1f}", f"{command.gigabytes:.2f}")


def at_size(task, folder, cases, *, small):
    heading(f"`{task}`, {cases:,} cases", "Command line, s", "Python, s", "GB")
    study, new, model = folder / "study.toml", folder / "new", folder / "run/model"
    cost_of_call("support.simulated", "write_study", task, folder, 3, cases // 3)
    cost_of_call("support.simulated", "write_site", task, new, cases)
    ours(task, "`check`", "check", study, out=folder / "checked")
    ours(task, "`train`", "train", study, out=folder / "run", settings=SHORT)
    ours(task, "`compare`", "compare", study, out=folder / "compared", settings=SHORT)
    ours(task, "`evaluate`", "evaluate", model, new, out=folder / "scores")
    if small:  # whose work does not depend on the cases
        ours(task, "`report`", "write_report", folder / "run")
        ours(task, "`export`", "export", model, out=folder.parent / "onnx")
        one = next(new.glob("*/cbct.mha" if task == "synthesize" else "images/*"))
        ours(task, "`predict`, one input", "predict", model, one, out=folder / "one")
        the_paper_recipe(task, folder)
    predicting(task, folder, small=small)


def predicting(task, folder, *, small):
    new, found = folder / "new", folder / "found"
    ours(task, "`predict`", "predict", folder / "run/model", new, out=found)
    onnx = cost_of_python(ONNX, task, folder.parent / "onnx", new, f"{found}-onnx")
    row("*ONNX Runtime*", f"{onnx.seconds:.1f}", "", f"{onnx.gigabytes:.2f}")
    if small:
        ours(
            task, "`predict`, `paper`", "predict", folder / "paper/model", new, out=f"{found}-paper"
        )


def the_paper_recipe(task, folder):
    run, size = folder / "paper", PAPER_SIZE[task]
    settings = {"recipe": "paper", f"{task}.image_size": size, "federation.rounds": 1}
    settings |= {"federation.local_steps": 4}
    ours(task, "`train`, `paper`", "train", folder / "study.toml", out=run, settings=settings)


if __name__ == "__main__":
    for task in sys.argv[2:]:
        for cases in CASES[task]:
            at_size(task, Path(sys.argv[1], task, str(cases)), cases, small=cases == CASES[task][0])
