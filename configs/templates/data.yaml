# The default template, with pandas and NumPy.
#   berth template build data
from: default
packages:
  pip: [numpy, pandas]
steps:
  - python3 -c 'import numpy, pandas'
