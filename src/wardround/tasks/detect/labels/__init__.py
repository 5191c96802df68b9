"""Read boxes from YOLO and COCO files."""
