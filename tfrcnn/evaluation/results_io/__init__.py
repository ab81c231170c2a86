"""Files of detections: VOC devkit files, COCO results, and the JSON Lines of `detect`."""
