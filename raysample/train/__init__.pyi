from .checkpoint import load_checkpoint as load_checkpoint
from .checkpoint import load_state as load_state
from .checkpoint import save_checkpoint as save_checkpoint
from .checkpoint import save_state as save_state
from .launch import TorchConfig as TorchConfig
from .launch import fit as fit
from .ranks import prepare_loader as prepare_loader
