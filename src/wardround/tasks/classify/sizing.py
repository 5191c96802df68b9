"""The default recipe's features and schedule, for a study's number of cases and its device."""

from wardround.core.study.size import StudySize
from wardround.core.task import Json
from wardround.tasks.classify.options import ClassifyOptions

# With fewer cases than this, 60 epochs have too few steps to fit the linear evidence.
_CASES_FOR_ONE_EPOCH = 2000


def sized_for(options: ClassifyOptions, size: StudySize) -> Json:
    """Plan the options that shape the model too, so that one in `start_from` hands its own down."""
    chosen = {
        "image_pooling": "peaks",
        # A single label has no other to learn from, and would only get four times the rate.
        "shared_evidence": len(options.labels or ()) != 1,
        "standardised_attention": True,
        "adapter_rank": 0,
    }
    if size.epsilon:
        private = options.model_dump(include={"image_pooling", "shared_evidence"})
        return {"classify": chosen | private}
    epochs = 2 if size.total < _CASES_FOR_ONE_EPOCH else 1
    return {"federation": {"local_epochs": epochs}, "classify": chosen}
