from . import layers as layers
from . import models as models
from .api.build import build as build
from .api.convert import convert as convert
from .api.dataset import dataset as dataset
from .api.demo import demo as demo
from .api.detect import detect as detect
from .api.evaluate import evaluate as evaluate
from .api.export import export as export
from .api.load import load as load
from .api.load_config import load_config as load_config
from .api.prepare import prepare as prepare
from .api.propose import propose as propose
from .api.train import train as train
from .backbones.base import Backbone as Backbone
from .backbones.keras_backbone import KerasBackbone as KerasBackbone
from .backbones.registry import register_backbone as register_backbone
from .checkpoint.model_directory import load_model as load_model
from .config import Config as Config
from .structures.detections import Detections as Detections
from .utils.errors import ConfigError as ConfigError
from .utils.errors import DataError as DataError
from .utils.errors import InputError as InputError
from .utils.errors import ServerError as ServerError
from .utils.errors import TrainingError as TrainingError

__version__: str
