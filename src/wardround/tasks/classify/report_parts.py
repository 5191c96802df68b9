"""The parts of the model that only reports train, for the data protection sheet."""

from wardround.core.task_abilities import OptionalParts
from wardround.tasks.classify.data import ClassifyData
from wardround.tasks.classify.options import ClassifyOptions, ClassifySite


def optional_parts(options: ClassifyOptions) -> OptionalParts:
    reader = "fusion" if options.network == "additive" else "text"
    meanings = {reader: "the part that draws findings from a report's text"}
    if options.imputes:
        meanings["imputer"] = "the part that guesses a missing report from the image"
    if options.train_encoders:
        meanings["text_encoder"] = "the language model that reads the reports' words"
    return OptionalParts("reports", meanings if options.reads_reports else {})


def trains_optional_parts(
    site: ClassifySite, data: ClassifyData | None, min_patients: int
) -> bool | None:
    """Reports that state no finding still count here, as telling them apart needs the encoder."""
    if data is None:
        return None if site.reports else False
    reported = {case.patient for case in data.cases if case.split == "train" and case.report}
    return len(reported) >= min_patients
