"""torchvision's detectors with seeded weights. Importing this skips a test module without torch."""

import pytest

torch = pytest.importorskip("torch")
torchvision = pytest.importorskip("torchvision")

DETECTORS = {
    "faster_rcnn_resnet50_fpn": "fasterrcnn_resnet50_fpn",
    "faster_rcnn_mobilenet_fpn": "fasterrcnn_mobilenet_v3_large_fpn",
    "faster_rcnn_mobilenet_320_fpn": "fasterrcnn_mobilenet_v3_large_320_fpn",
    "mask_rcnn_resnet50_fpn": "maskrcnn_resnet50_fpn",
}


def calibrate_batch_norm(network, images):
    """Gives batch normalization seeded scales and the statistics of `images`, then fixes them."""
    for module in network.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = 1
            torch.nn.init.uniform_(module.weight, 0.2, 0.6)
            torch.nn.init.normal_(module.bias, 0.1, 0.1)
    with torch.no_grad():
        network.train()(images)
    return network.eval()


def create_detector(preset, output_count, **options):
    torch.manual_seed(0)
    detector = torchvision.models.get_model(
        DETECTORS[preset], weights=None, weights_backbone=None, num_classes=output_count, **options
    )
    calibrate_batch_norm(detector.backbone, torch.randn(2, 3, 128, 128))
    with torch.no_grad():  # spreads the scores, so that their order and the thresholds matter
        detector.rpn.head.cls_logits.weight *= 3
        detector.roi_heads.box_predictor.cls_score.weight *= 5
    return detector.eval()


def to_torch_image(pixels):
    """uint8 [H, W, 3] -> float32 [3, H, W] from 0 to 1."""
    return torch.tensor(pixels).permute(2, 0, 1) / 255
