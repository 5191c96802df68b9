"""Set a run of wardround beside a peer's result."""

from benchmarks.support.timing import heading, row


def first_reaching(rounds, metric, goal, lower_is_better):
    """Return the first round whose validation score is as good as `goal`, or None."""
    sign = -1 if lower_is_better else 1
    validated = (line for line in rounds if metric in line["validation"])
    return next((r for r in validated if sign * (r["validation"][metric] - goal) >= 0), None)


def show_verdict(peer, ours, measures):
    """`peer` is a race's result.json, and `ours` a run's benchmark.json."""
    heading("", "Pooled peer", "Federated wardround", "First reached")
    for metric, measure in measures.items():
        goal = peer["validation"]["mean"][metric]
        line = first_reaching(ours["rounds"], metric, goal, measure.lower_is_better)
        reached = "Never"
        if line:
            seconds, share = line["cpu_seconds"], line["cpu_seconds"] / peer["cpu_seconds"]
            reached = f"{seconds:.0f} CPU s, {share:.0%} of the peer's, in round {line['round']}"
        pairs = {"validation": (goal, ours["validation"][metric])}
        pairs["test"] = peer["test"]["mean"][metric], ours["test"]["mean"][metric]
        for site in ours["external"]:
            pairs[f"`{site}`"] = [one["test"]["sites"][site][metric] for one in (peer, ours)]
        for where, values in pairs.items():
            figures = (f"{value:.{measure.digits}f}" for value in values)
            row(f"{measure.title}, {where}", *figures, reached * (where == "validation"))
    row("CPU-minutes", *(f"{one['cpu_seconds'] / 60:.1f}" for one in (peer, ours)), "")
