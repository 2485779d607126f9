import sys

from gpuclust.cli import main

sys.exit(main())
