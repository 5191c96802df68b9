"""CT and cone-beam CT: files and DICOM series, true HU, the body, geometry and registration."""
