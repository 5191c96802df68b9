"""Read DICOM images and write DICOM results. CT series are in `volumes`."""
