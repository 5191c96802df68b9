"""Turn cases into feature vectors, which are cached unless their encoder is being trained."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import compress
from typing import NamedTuple

import torch
from torch import Tensor, nn

from wardround.core.cache import Cache, Cached, method_key
from wardround.core.progress import Progress, Silent
from wardround.core.runtime import Runtime
from wardround.core.seeds import digest
from wardround.core.task import Json
from wardround.encoders.library import freeze
from wardround.encoders.pretrained import find_pretrained
from wardround.imaging.frames import FrameReader
from wardround.tasks.classify.augmentation import augmented
from wardround.tasks.classify.data import ReportedCase
from wardround.tasks.classify.image_encoder import ImageEncoder, to_pixels
from wardround.tasks.classify.options import ClassifyOptions
from wardround.tasks.classify.reports.text_encoder import TextEncoder, reads_stances

_IMAGES_AT_ONCE, REPORTS_AT_ONCE = 8, 128
NO_REPORT = "Texts that count as missing reports, as they state no finding that can be read"


class Features(NamedTuple):
    image: Tensor
    #: The report's features, or zeros for a case without a report.
    text: Tensor
    has_report: Tensor
    #: Whether any case has one, if that is known without waiting for the device.
    any_report: bool | None = None


class Encoders:
    """Loads each encoder on first use, since a site without reports needs no text encoder."""

    def __init__(self, options: ClassifyOptions, plan: Json, runtime: Runtime) -> None:
        self._options, self._plan, self._runtime = options, plan, runtime
        self._reader, self.images_at_once = FrameReader(), runtime.at_once(_IMAGES_AT_ONCE)
        image_options = options.model_dump(include={"image_size", "image_pooling"})
        self._image_method = method_key(plan["image_sha256"], image_options, str(runtime))
        text_options = options.text_pooling, plan["labels"], reads_stances(plan)
        self._text_method = method_key(plan["text_sha256"], *text_options, str(runtime))

    @cached_property
    def image(self) -> ImageEncoder:
        source = find_pretrained(self._options.image_encoder, self._plan["image_sha256"])
        return self._to_device(ImageEncoder(source, self._options))

    @cached_property
    def text(self) -> TextEncoder:
        source = find_pretrained(
            self._options.text_encoder, self._plan["text_sha256"], reads_text=True
        )
        return self._to_device(TextEncoder(source, self._options, self._plan))

    def maps_of(self, images: Tensor) -> list[Tensor]:
        with self._runtime.autocast():
            return self.image.maps_of(images)

    def with_reports(self, maps: Sequence[Tensor], reports: Sequence[str]) -> Features:
        texts = [report for report in reports if report]
        with self._runtime.autocast():
            encoded = self.text(texts) if texts else None
        return self._runtime.send(self._combine(self.image.pool(maps), encoded, reports))

    @torch.no_grad()
    def stating_findings(self, reports: Iterable[str], cache: Cache) -> set[str]:
        """Return the texts that state a finding. Only those count as reports."""

        def verdicts(batch: list[str]) -> list[bytes]:
            with self._runtime.autocast():
                return [bytes([verdict]) for verdict in self.text.state_findings(batch)]

        texts = list(dict.fromkeys(filter(None, reports)))
        judged = Cached(
            cache, lambda text: f"{self._text_key(text)}/states", verdicts, REPORTS_AT_ONCE
        )
        judged.fill(texts, Silent(), "Reading reports")
        return set(compress(texts, map(any, judged.read(texts))))

    def features_of(
        self, cases: Sequence[ReportedCase], cache: Cache, *, augment: bool = False
    ) -> Features:
        if not self._options.train_encoders:
            return self.encoded(self._runtime.send(self.stored(cases, cache)), augment=augment)
        pixels = self._runtime.send(_unpack(self._images(cache).read(cases), torch.uint8))
        return self.with_reports(self._maps_of_rows(pixels, augment), [c.report for c in cases])

    def stored(self, cases: Sequence[ReportedCase], cache: Cache) -> Features:
        """Read the cases from the cache. With adapters, `image` still holds their pixels."""
        reports, images = [case.report for case in cases], self._images(cache).read(cases)
        texts = self._texts(cache).read([report for report in reports if report])
        image = _unpack(images, torch.uint8 if self._options.adapter_rank else torch.float16)
        return self._combine(image, _unpack(texts) if texts else None, reports)

    def encoded(self, stored: Features, *, augment: bool) -> Features:
        """Finish on the device what `stored` has read."""
        if not self._options.adapter_rank:
            return stored._replace(image=stored.image.float())
        return stored._replace(image=self.image.pool(self._maps_of_rows(stored.image, augment)))

    def _maps_of_rows(self, rows: Tensor, augment: bool) -> list[Tensor]:
        pixels = rows.view(-1, self._options.image_size, self._options.image_size)
        return self.maps_of(augmented(pixels) if augment else pixels)

    @torch.no_grad()
    def fill(self, cache: Cache, cases: Sequence[ReportedCase], progress: Progress) -> None:
        with self._runtime.autocast():
            self._images(cache).fill(cases, progress, "Preparing images")
            if not self._options.train_encoders:
                reports = (case.report for case in cases if case.report)
                self._texts(cache).fill(reports, progress, "Encoding reports")
                self.warn_of_cuts(progress)

    def _images(self, cache: Cache) -> Cached[ReportedCase]:
        """Cache a frozen encoder's features, or else the pixels, so that clips are decoded once."""
        frozen = not self._options.trains_image_encoder

        def compute(cases: list[ReportedCase]) -> list[bytes]:
            images = (case.picture(self._reader) for case in cases)
            pixels = [to_pixels(image, self._options.image_size) for image in images]
            return _pack(self.image(pixels)) if frozen else [p.numpy().tobytes() for p in pixels]

        suffix = "" if frozen else "/pixels"
        return Cached(
            cache, lambda c: self._image_method + c.content + suffix, compute, self.images_at_once
        )

    def _texts(self, cache: Cache) -> Cached[str]:
        return Cached(cache, self._text_key, lambda texts: _pack(self.text(texts)), REPORTS_AT_ONCE)

    def warn_of_cuts(self, progress: Progress) -> None:
        if "text" in vars(self) and self.text.cuts:
            progress.warn(
                f"{self.text.cuts} texts were longer than the encoder takes, and were cut."
            )
            self.text.cuts = 0

    def _combine(self, image: Tensor, encoded: Tensor | None, reports: Sequence[str]) -> Features:
        rows = iter(() if encoded is None else encoded.float())
        nothing = torch.zeros(self._plan["text_width"], device=image.device)
        text = torch.stack([next(rows) if report else nothing for report in reports])
        return Features(image, text, torch.tensor(list(map(bool, reports))), any(reports))

    def _to_device[EncoderT: nn.Module](self, encoder: EncoderT) -> EncoderT:
        if not self._options.train_encoders:
            freeze(encoder, self._runtime.dtype)
        return encoder.eval().to(self._runtime.device)

    def _text_key(self, report: str) -> str:
        return self._text_method + digest(report)


def _pack(vectors: Tensor) -> list[bytes]:
    return [row.tobytes() for row in vectors.half().cpu().numpy()]


def _unpack(stored: Sequence[bytes], dtype: torch.dtype = torch.float16) -> Tensor:
    return torch.frombuffer(bytearray().join(stored), dtype=dtype).view(len(stored), -1)
