"""Findings about events that are not in exactly one of a method's categories."""

from collections.abc import Iterator

from hepmva.evaluation.records import AnyResults, Finding

_DEFAULT_OUTPUTS = {
    "binary": "They get a score of almost 0, so they count as rejected in the overall results",
    "multiclass": "They get equal scores for all classes",
    "regression": "Their prediction is the mean of the target",
}


def check_categories(results: AnyResults) -> Iterator[Finding]:
    """Yield a warning for each method in `results` whose categories leave a gap or overlap."""
    for name, method in results.methods.items():
        if not (coverage := method.category_coverage):
            continue
        gap = f"no category of '{name}'. {_DEFAULT_OUTPUTS[results.task]}. Add a category, or remove them with 'cut'."
        overlap = f"several categories of '{name}'. Each is assigned to the first of them. Make the cuts disjoint."
        for topic, count, text in (
            ("no category", coverage.in_none, gap),
            ("several categories", coverage.in_several, overlap),
        ):
            if count:
                message = f"{count:,} of {coverage.rows:,} selected events are in {text}"
                yield Finding(severity="warning", topic=topic, subjects=(name,), message=message)
