"""A DICOM node: it receives scans, has a model answer them, and sends the results on.

`receiver` puts scans into the `store`, `answering` gives them to the `model_process`, and `sender`
delivers the results. They share only the store, so each goes on from there after a restart.
Nothing here imports PyTorch.
"""
