from caulk.rl._numpy_codec import Encoder as Encoder
from caulk.rl._numpy_codec import decode as decode
