"""Turn cases into feature vectors: once and cached if the encoders are frozen, else each time."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor, nn

from wardround.core.cache import Cache, method_key
from wardround.core.progress import Progress, Silent
from wardround.core.runtime import Runtime
from wardround.core.seeds import digest
from wardround.core.task import Json
from wardround.encoders.library import freeze
from wardround.encoders.pretrained import find_pretrained
from wardround.imaging.frames import FrameReader
from wardround.tasks.classify.data import ReportedCase
from wardround.tasks.classify.image_encoder import ImageEncoder, to_pixels
from wardround.tasks.classify.options import ClassifyOptions
from wardround.tasks.classify.reports.text_encoder import TextEncoder, reads_stances

IMAGES_AT_ONCE, REPORTS_AT_ONCE = 8, 128
NO_REPORT = "Texts that count as missing reports, as they state no finding that can be read"


@dataclass(frozen=True)
class Features:
    image: Tensor
    #: Zeros where there is no report.
    text: Tensor
    has_report: Tensor


class Encoders:
    """Each is loaded on first use: a site without reports never needs the text encoder."""

    def __init__(self, options: ClassifyOptions, plan: Json, runtime: Runtime) -> None:
        self._options, self._plan, self._runtime = options, plan, runtime
        self._reader = FrameReader()
        shaping = options.model_dump(include={"image_size", "image_pooling"})
        self._image_method = method_key(plan["image_sha256"], shaping, str(runtime))
        self._text_method = method_key(
            plan["text_sha256"],
            options.text_pooling,
            plan["labels"],
            reads_stances(plan),
            str(runtime),
        )

    @cached_property
    def image(self) -> ImageEncoder:
        source = find_pretrained(self._options.image_encoder, self._plan["image_sha256"])
        return self._placed(ImageEncoder(source, self._options))

    @cached_property
    def text(self) -> TextEncoder:
        source = find_pretrained(
            self._options.text_encoder, self._plan["text_sha256"], reads_text=True
        )
        return self._placed(TextEncoder(source, self._options, self._plan))

    def encode(self, images: Sequence[Tensor], reports: Sequence[str]) -> Features:
        written = [report for report in reports if report]
        with self._runtime.autocast():
            return self._assembled(
                self.image(images), self.text(written) if written else None, reports
            )

    @torch.no_grad()
    def stating_findings(self, reports: Iterable[str], cache: Cache) -> set[str]:
        """Those of the texts that count as reports."""

        def verdicts(some: list[str]) -> list[bytes]:
            with self._runtime.autocast():
                return [bytes([verdict]) for verdict in self.text.state_findings(some)]

        keys = {
            report: f"{self._text_method}{digest(report)}/states" for report in reports if report
        }
        keyed = ((key, report) for report, key in keys.items())
        cache.fill(keyed, verdicts, REPORTS_AT_ONCE, Silent(), "Reading reports")
        return {report for report, key in keys.items() if any(cache[key])}

    def features_of(self, cases: Sequence[ReportedCase], cache: Cache) -> Features:
        reports = [case.report for case in cases]
        if self._options.train_encoders:
            side = self._options.image_size
            pixels = _stacked([cache[self._pixels_key(case)] for case in cases], torch.uint8)
            return self.encode(list(pixels.view(-1, side, side)), reports)
        image = _stacked([cache[self._image_key(case)] for case in cases])
        texts = [cache[self._text_key(case)] for case in cases if case.report]
        return self._assembled(image, _stacked(texts) if texts else None, reports)

    @torch.no_grad()
    def fill(self, cache: Cache, cases: Sequence[ReportedCase], progress: Progress) -> None:
        def pixels(some: list[ReportedCase]) -> list[bytes]:
            return [image.numpy().tobytes() for image in self._pixels(some)]

        def images(some: list[ReportedCase]) -> list[bytes]:
            return _stored(self.image(self._pixels(some)))

        def reports(some: list[ReportedCase]) -> list[bytes]:
            return _stored(self.text([case.report for case in some]))

        if self._options.train_encoders:
            # Batches come in any order, in which a clip would be decoded again for each frame.
            keyed = ((self._pixels_key(case), case) for case in cases)
            cache.fill(keyed, pixels, IMAGES_AT_ONCE, progress, "Preparing images")
            return
        with self._runtime.autocast():
            keyed = ((self._image_key(case), case) for case in cases)
            cache.fill(keyed, images, IMAGES_AT_ONCE, progress, "Encoding images")
            keyed = ((self._text_key(case), case) for case in cases if case.report)
            cache.fill(keyed, reports, REPORTS_AT_ONCE, progress, "Encoding reports")
        self.warn_of_cuts(progress)

    def warn_of_cuts(self, progress: Progress) -> None:
        if "text" in vars(self) and self.text.cuts:
            progress.warn(
                f"{self.text.cuts} texts were longer than the encoder takes, and were cut."
            )
            self.text.cuts = 0

    def _assembled(self, image: Tensor, written: Tensor | None, reports: Sequence[str]) -> Features:
        device = self._runtime.device
        has_report = torch.tensor([bool(report) for report in reports], device=device)
        text = torch.zeros(len(reports), self._plan["text_width"], device=device)
        if written is not None:
            text[has_report] = written.to(text)
        return Features(image.to(text), text, has_report)

    def _pixels(self, cases: Sequence[ReportedCase]) -> list[Tensor]:
        images = (self._reader.read(case.scan.path, case.frame) for case in cases)
        return [to_pixels(image, self._options.image_size) for image in images]

    def _placed[EncoderT: nn.Module](self, encoder: EncoderT) -> EncoderT:
        if not self._options.train_encoders:
            freeze(encoder, self._runtime.dtype)
        return encoder.eval().to(self._runtime.device)

    def _pixels_key(self, case: ReportedCase) -> str:
        return f"{self._image_key(case)}/pixels"

    def _image_key(self, case: ReportedCase) -> str:
        return self._image_method + case.content

    def _text_key(self, case: ReportedCase) -> str:
        return self._text_method + digest(case.report)


def _stored(vectors: Tensor) -> list[bytes]:
    return [row.tobytes() for row in vectors.half().cpu().numpy()]


def _stacked(stored: Sequence[bytes], kind: torch.dtype = torch.float16) -> Tensor:
    return torch.frombuffer(bytearray().join(stored), dtype=kind).view(len(stored), -1)
