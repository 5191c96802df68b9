"""Decoders for images and clips that are not DICOM, and the form that all decoders give."""
