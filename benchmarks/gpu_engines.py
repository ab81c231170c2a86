"""Times one engine on a GPU, in a process of its own, and prints JSON.

Usage: python -m benchmarks.gpu_engines ENGINE train|detect NETWORK BATCH_SIZE WORK_DIR
WORK_DIR is from `benchmarks.gpu_speed`. All weights are seeded, so nothing is downloaded.
"""

import functools
import itertools
import json
import statistics
import sys
import time
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks import workload

TIMED_PASSES = 3
LOADER_WORKERS = 4


class Engine:
    """A pass processes as many images as WORK_DIR has samples, and sees all their shapes."""

    def __init__(self, network, batch_size, work_dir):
        self.network, self.batch_size, self.work_dir = network, batch_size, Path(work_dir)
        self.samples = json.loads((self.work_dir / "samples.json").read_text())
        self.first_result_time = None

    def read_image(self, sample):
        return np.array(Image.open(self.work_dir / sample["path"]).convert("RGB"))

    def record_result(self):
        self.first_result_time = self.first_result_time or time.perf_counter()

    def warm_up(self):
        start_time = time.perf_counter()
        self.run_pass()
        return {
            "first_step_seconds": self.first_result_time - start_time,
            "warm_up_seconds": time.perf_counter() - start_time,
        }

    def measure(self):
        seconds = []
        for _ in range(TIMED_PASSES):
            start_time = time.perf_counter()
            self.run_pass()
            seconds.append(time.perf_counter() - start_time)
        images_per_second = len(self.samples) / statistics.median(seconds)
        return {"images_per_second": images_per_second, "peak_gb": self.get_peak_bytes() / 1e9}


class TfrcnnEngine(Engine):
    def __init__(self, *arguments):
        from tfrcnn.models.compilation_cache import enable_compilation_cache

        enable_compilation_cache()
        super().__init__(*arguments)

    def build_model(self):
        import keras

        from tfrcnn.models import build_model

        keras.utils.set_random_seed(0)
        overrides = {"train.batch_size": self.batch_size, "train.xla": True}
        config = workload.load_config(self.network, overrides)
        return build_model(config, [f"class {n}" for n in range(workload.CLASS_COUNT)])

    def get_peak_bytes(self):
        import tensorflow as tf

        return tf.config.experimental.get_memory_info("GPU:0")["peak"]


class TfrcnnTraining(TfrcnnEngine):
    def __init__(self, *arguments):
        import tensorflow as tf

        from tfrcnn.data.loader import create_training_dataset
        from tfrcnn.data.records.reader import open_records
        from tfrcnn.training.distribution import create_strategy, distribute
        from tfrcnn.training.optimizer import OptimizerWrapper
        from tfrcnn.training.train_step import TrainStep

        super().__init__(*arguments)
        strategy = create_strategy("one_device")
        with strategy.scope():
            model = self.build_model()
            scales_loss = model.compute_dtype == tf.float16
            optimizer = OptimizerWrapper(model, model.config.optimizer, scales_loss)
        records = open_records(self.work_dir / "records", "train")
        step_count = len(self.samples) // self.batch_size

        def create_dataset(context):
            dataset = create_training_dataset(records, model.config, 0, context, compiled=True)
            return dataset.take(step_count).repeat()  # decodes and augments again on each pass

        self.batches = iter(distribute(strategy, create_dataset))
        self.step = TrainStep(model, optimizer)

    def run_pass(self):
        previous = None
        for step in range(len(self.samples) // self.batch_size):
            result = self.step(self.batches, step, 0, False)
            if previous:  # the trainer reads each step's losses while the next step runs
                previous.losses.numpy()
            self.record_result()
            previous = result
        assert np.isfinite(result.gradient_norm), "the training diverged"


class TfrcnnDetection(TfrcnnEngine):
    def __init__(self, *arguments):
        import tfrcnn

        super().__init__(*arguments)
        self.detector = tfrcnn.load(self.build_model())
        self.images = [*map(self.read_image, self.samples)]

    def run_pass(self):
        jobs = [[image] for image in self.images] if self.batch_size == 1 else [self.images]
        for images in jobs:
            self.detector.detect(images)
            self.record_result()


class TorchvisionEngine(Engine):
    """With autocast, channels-last, `cudnn.benchmark`, and batches of similar aspect ratios."""

    def __init__(self, *arguments, compiles):
        import torch

        from benchmarks.peers import build_peer

        super().__init__(*arguments)
        torch.backends.cudnn.benchmark = True
        self.model = build_peer(self.network, pretrained=False).cuda()
        self.model.backbone.register_forward_pre_hook(
            lambda _, inputs: inputs[0].contiguous(memory_format=torch.channels_last)
        )
        if compiles:
            self.model.backbone.compile(dynamic=True)
        has_bfloat16 = torch.cuda.is_bf16_supported(including_emulation=False)
        dtype = torch.bfloat16 if has_bfloat16 else torch.float16
        self.autocast = functools.partial(torch.autocast, "cuda", dtype)
        ratios = [sample["width"] / sample["height"] for sample in self.samples]
        self.batch_indices = [*itertools.batched(np.argsort(ratios).tolist(), self.batch_size)]  # noqa: B911

    def to_device(self, images):
        return [image.cuda(non_blocking=True).permute(2, 0, 1) / 255 for image in images]

    def get_peak_bytes(self):
        import torch

        return torch.cuda.max_memory_allocated()


class TorchvisionTraining(TorchvisionEngine):
    def __init__(self, *arguments, compiles=False):
        import torch

        from benchmarks.peers import create_optimizer

        super().__init__(*arguments, compiles=compiles)
        self.optimizer = create_optimizer(self.model)
        loader = torch.utils.data.DataLoader(
            self,
            batch_sampler=self.batch_indices * (TIMED_PASSES + 1),
            num_workers=LOADER_WORKERS,
            collate_fn=list,
            pin_memory=True,
            multiprocessing_context="fork",
        )
        self.batches = iter(loader)

    def __getitem__(self, index):
        import torch

        sample = self.samples[index]
        target = {key: torch.tensor(sample[key]) for key in ("boxes", "labels")}
        return torch.from_numpy(self.read_image(sample)), target

    def run_pass(self):
        for batch in itertools.islice(self.batches, len(self.batch_indices)):
            images, targets = zip(*batch, strict=True)
            targets = [{k: v.cuda(non_blocking=True) for k, v in t.items()} for t in targets]
            with self.autocast():
                loss = sum(self.model(self.to_device(images), targets).values())
            loss.backward()
            self.optimizer.step()
            self.optimizer.zero_grad()
            self.record_result()
        assert loss.isfinite(), "the training diverged"


class TorchvisionDetection(TorchvisionEngine):
    def __init__(self, *arguments, compiles=False):
        import torch

        super().__init__(*arguments, compiles=compiles)
        self.model.eval()
        self.images = [torch.from_numpy(self.read_image(s)).pin_memory() for s in self.samples]

    def run_pass(self):
        import torch

        # One autocast block for the pass keeps its half-precision copy of the weights.
        with torch.no_grad(), self.autocast():
            for indices in self.batch_indices:
                outputs = self.model(self.to_device(self.images[index] for index in indices))
                [tensor.cpu() for output in outputs for tensor in output.values()]
                self.record_result()


ENGINES = {
    ("tfrcnn", "train"): TfrcnnTraining,
    ("tfrcnn", "detect"): TfrcnnDetection,
    ("torchvision", "train"): TorchvisionTraining,
    ("torchvision", "detect"): TorchvisionDetection,
    ("torch.compile", "train"): functools.partial(TorchvisionTraining, compiles=True),
    ("torch.compile", "detect"): functools.partial(TorchvisionDetection, compiles=True),
}


def create_engine(name, task, network, batch_size, work_dir):
    return ENGINES[name, task](network, int(batch_size), work_dir)


if __name__ == "__main__":
    engine = create_engine(*sys.argv[1:])
    print(json.dumps(engine.warm_up() | engine.measure()))
