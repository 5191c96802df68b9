"""Reading a site's medical images, and writing pictures and DICOM results, for every task.

- `images` finds the image files in a folder, by name.
- `frames` opens one file of any format, and decodes its frames.
- `scans` checks every file of a site, and keeps its shape and hash.
- `patients` assigns each checked file a patient and a split.
- `site_images` does all of the above in one call.
- `predicting` runs a trained model over new files.
"""
