"""What all tasks share: readers, whose each file is, and the pictures and DICOM that we write."""
