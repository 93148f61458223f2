"""The layers as functions, which take their weights as arguments. One family a file."""

from rushlight.nn.functional._activation import *
from rushlight.nn.functional._attention import *
from rushlight.nn.functional._convolution import *
from rushlight.nn.functional._ctc import *
from rushlight.nn.functional._distance import *
from rushlight.nn.functional._dropout import *
from rushlight.nn.functional._embedding import *
from rushlight.nn.functional._encoding import *
from rushlight.nn.functional._linear import *
from rushlight.nn.functional._linear_loss import *
from rushlight.nn.functional._loss import *
from rushlight.nn.functional._margin_loss import *
from rushlight.nn.functional._multi_head_attention import *
from rushlight.nn.functional._normalization import *
from rushlight.nn.functional._padding import *
from rushlight.nn.functional._pooling import *
from rushlight.nn.functional._regression_loss import *
from rushlight.nn.functional._resampling import *
