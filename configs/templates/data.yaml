# The default template, with pandas, NumPy and matplotlib, a Python kernel that has loaded them, and TypeScript cells.
#   berth template build data
from: default
packages:
  pip: [matplotlib, numpy, pandas]
  npm: [sucrase]
steps:
  - |
    mkdir -p /etc/berth
    cat >/etc/berth/warm_up.py <<'END'
    # Does once what most analyses do first, so that no session waits for it.
    import matplotlib.pyplot as plt
    import numpy as np
    import pandas as pd
    from IPython.display import display

    frame = pd.DataFrame({"kind": list("abab"), "value": np.random.rand(4)})
    display(frame.describe(), frame.groupby("kind").sum())
    frame.plot()
    plt.show()
    END
    python3 -c 'import matplotlib, numpy, pandas'
env:
  BERTH_WARM_UP: /etc/berth/warm_up.py
