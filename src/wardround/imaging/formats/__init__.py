"""Decoders for images and clips that are not DICOM, and the `Recording` that all decoders give."""
