"""python3 -m fuzz FOLDER writes FOLDER/seeds/TARGET/, FOLDER/TARGET.dict and FOLDER/weights/."""

import sys
from pathlib import Path

from fuzz.seeds import write

write(Path(sys.argv[1]))
