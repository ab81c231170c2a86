"""torchvision's counterpart of each preset, with the same frozen stages and RoI counts."""

import huggingface_hub
import safetensors.torch
import torch
import torchvision
from torchvision.models import detection
from torchvision.models.detection.faster_rcnn import FastRCNNPredictor, TwoMLPHead
from torchvision.models.detection.rpn import AnchorGenerator
from torchvision.ops import FrozenBatchNorm2d, MultiScaleRoIAlign

from benchmarks.workload import CLASS_COUNT, MASK_NETWORK, MAX_SIZE, MIN_SIZE

SIZES = {"min_size": MIN_SIZE, "max_size": MAX_SIZE}


def build_peer(network, pretrained=True):
    """The backbone has ImageNet weights if `pretrained`. All other weights are seeded."""
    torch.manual_seed(0)
    builders = {
        "vgg16": _build_vgg16,
        "resnet50_fpn": _build_resnet50,
        MASK_NETWORK: _build_mask_rcnn,
    }
    model = builders[network](pretrained) if network in builders else _build_mobilenet()
    return model.to(memory_format=torch.channels_last)


def create_optimizer(model):
    weights = [weight for weight in model.parameters() if weight.requires_grad]
    return torch.optim.SGD(weights, 1e-6, momentum=0.9, weight_decay=1e-4, fused=True)


def _download_weights(name):
    return safetensors.torch.load_file(huggingface_hub.hf_hub_download(name, "model.safetensors"))


def _build_vgg16(pretrained):
    layers = torchvision.models.vgg.make_layers(torchvision.models.vgg.cfgs["D"])[:-1]
    if pretrained:
        weights = _download_weights("timm/vgg16.tv_in1k")
        layers.load_state_dict({key: weights[f"features.{key}"] for key in layers.state_dict()})
    else:
        for weight in filter(lambda weight: weight.ndim == 4, layers.parameters()):
            torch.nn.init.kaiming_normal_(weight)
    layers[:10].requires_grad_(False)
    layers.out_channels = 512
    return detection.FasterRCNN(
        layers,
        rpn_anchor_generator=AnchorGenerator([(128, 256, 512)], [(0.5, 1, 2)]),
        rpn_pre_nms_top_n_train=12000,
        rpn_pre_nms_top_n_test=6000,
        rpn_post_nms_top_n_test=300,
        box_roi_pool=MultiScaleRoIAlign(["0"], 7, 2),
        box_head=TwoMLPHead(512 * 7 * 7, 4096),
        box_predictor=FastRCNNPredictor(4096, CLASS_COUNT + 1),
        box_batch_size_per_image=128,
        box_nms_thresh=0.3,
        **SIZES,
    )


def _build_resnet50(pretrained):
    return detection.FasterRCNN(_build_resnet50_fpn(pretrained), CLASS_COUNT + 1, **SIZES)


def _build_mask_rcnn(pretrained):
    backbone = _build_resnet50_fpn(pretrained)
    return detection.MaskRCNN(backbone, CLASS_COUNT + 1, box_score_thresh=0, **SIZES)


def _build_resnet50_fpn(pretrained):
    backbone = detection.backbone_utils.resnet_fpn_backbone(
        backbone_name="resnet50", weights=None, norm_layer=FrozenBatchNorm2d, trainable_layers=3
    )
    if pretrained:
        backbone.body.load_state_dict(_download_weights("timm/resnet50.tv_in1k"), strict=False)
    else:  # small residual branches keep the activations near unit variance
        for name, buffer in backbone.body.named_buffers():
            buffer *= 0.1 if name.endswith("bn3.weight") else 1
    return backbone


def _build_mobilenet():
    """Always with seeded weights, because the hub has this network only in timm's layout."""
    backbone = detection.backbone_utils.mobilenet_backbone(
        backbone_name="mobilenet_v3_large",
        weights=None,
        fpn=True,
        norm_layer=FrozenBatchNorm2d,
        trainable_layers=3,
    )
    for module in backbone.body.modules():  # avoids denormal activations, which are slow
        if isinstance(module, FrozenBatchNorm2d):
            torch.nn.init.normal_(module.bias, 0, 0.5)
    anchors = AnchorGenerator([(32, 64, 128, 256, 512)] * 3, [(0.5, 1, 2)] * 3)
    return detection.FasterRCNN(
        backbone, CLASS_COUNT + 1, rpn_anchor_generator=anchors, rpn_score_thresh=0.05, **SIZES
    )
