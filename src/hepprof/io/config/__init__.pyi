from .analysis import Analysis as Analysis
from .analysis import read_model as read_model
