"""A run's summary in words."""

from typing import Any

_BASELINES = {"baseline": "the last value", "seasonal_baseline": "the value of a season ago"}
_ENOUGH_ROWS = 100


def in_words(summary: dict[str, Any]) -> str:
    def shown(name: str, scores: dict[str, Any] = summary) -> str:
        return "none" if scores[name] is None else f"{scores[name]:.4g}"

    score, horizon = _score(summary), summary["settings"]["horizon"]
    others = [f"repeating the last value: {shown(f'baseline_{score}')}"]
    if summary[f"seasonal_baseline_{score}"] is not None:
        others.append(f"that of a season ago: {shown(f'seasonal_baseline_{score}')}")
    beside = "" if summary["rows_only_baseline_predicted"] else f" ({'; '.join(others)})"
    ahead = f", each predicted {horizon:,} steps ahead" if horizon > 1 else ""
    lines = [
        f"rows: {summary['rows']:,} ({summary['labelled_rows']:,} with a target){ahead}",
        f"log loss: {shown('log_loss')}{_apart_from(summary['rows_without_log_loss'])}",
        f"{score}: {shown(score)}{beside}{_apart_from(summary['unscored_rows'])}",
    ]
    if "coverage_90" in summary:
        lines.insert(1, f"likelihood: {summary['likelihood'] or 'none yet'}")
        lines += [f"crps: {shown('crps')}", f"coverage of 90% intervals: {shown('coverage_90')}"]
    if summary["outlier_rows"]:
        tame = summary["without_outliers"]
        lines.append(
            f"without outliers: log loss {shown('log_loss', tame)}, {score} {shown(score, tame)}"
        )
    return "\n".join([*lines, *filter(None, [defeat(summary)])])


def defeat(summary: dict[str, Any]) -> str | None:
    """A sentence, if a baseline has done better than the model or has predicted more rows."""
    if holes := summary["rows_only_baseline_predicted"]:
        return (
            f"The model gave no prediction for {holes:,} row(s) that the baseline predicted, so "
            "their scores cannot be compared."
        )
    score = _score(summary)
    sign, own = -1 if score == "accuracy" else 1, summary[score]
    found = {words: summary[f"{name}_{score}"] for name, words in _BASELINES.items()}
    rivals = [(sign * value, words) for words, value in found.items() if value is not None]
    if own is None or not rivals or min(rivals)[0] >= sign * own:
        return None
    value, words = min(rivals)
    early = " It has had few rows to learn from." if summary["labelled_rows"] < _ENOUGH_ROWS else ""
    return (
        f"A baseline wins: repeating {words} has done better than the model, "
        f"with {score} {sign * value:.4g} against {own:.4g}.{early}"
    )


def _apart_from(rows: int) -> str:
    return f", leaving out {rows:,} row(s) that have none" if rows else ""


def _score(summary: dict[str, Any]) -> str:
    return "accuracy" if "accuracy" in summary else "mae"
