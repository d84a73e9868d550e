"""Images with boxes: COCO, YOLO and VOC."""
