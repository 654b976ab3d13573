from .collecting import collect as collect
from .describing import describe as describe
from .predicting import predict as predict
from .writing import save_dataset as save_dataset
