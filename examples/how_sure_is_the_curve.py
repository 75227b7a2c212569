"""How sure is the curve? Writes its figures to the current folder."""

# --8<-- [start:data]
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import bayestream as bs
from bayestream import plot

NOISE = 1 / np.sqrt(30)  # a precision of 30
WHOLE = (-np.pi, np.pi)

rng = np.random.default_rng(7)
x = rng.uniform(*WHOLE, 40)
data = pd.DataFrame({"x": x, "y": np.sin(x) + rng.normal(0, NOISE, 40)})


def quartic():
    return bs.Regression("y ~ poly(x, 4)", prior=bs.NormalPrior(mean=0, std=1), noise_std=NOISE)


# --8<-- [end:data]

# --8<-- [start:held-out]
learned, held_out = data[:32], data[32:]
model = quartic().learn(learned)

lower, upper = model.predict(held_out).interval(0.95)
print(f"{held_out.y.between(lower, upper).sum()} of {len(held_out)} held-out points are inside")

ax = plot.band(model, held_out, span=WHOLE)
ax.set_title("Eight points that the model never saw", loc="left")
ax.figure.savefig("sine-held-out.png", dpi=130)
# --8<-- [end:held-out]

# --8<-- [start:two-bands]
models = {"80% of the data": model, "30% of the data": quartic().learn(data[:12])}
ax = plot.band(models, data, span=WHOLE)
ax.figure.savefig("sine-two-bands.png", dpi=130)
# --8<-- [end:two-bands]

# --8<-- [start:curves]
model.learn(held_out)

figure, (before, after) = plt.subplots(1, 2, figsize=(9, 3.6), layout="constrained")
plot.curves(model, data[["x"]], n=50, prior=True, span=WHOLE, ax=before)
plot.curves(model, data, n=50, span=WHOLE, ax=after)
before.set_ylim(-10, 10)
figure.savefig("sine-curves.png", dpi=110)
# --8<-- [end:curves]

# --8<-- [start:film]
stops = [*range(1, 10), len(data) // 3, len(data) // 2, len(data)]
plot.animate(quartic(), data, "sine-film.gif", after=stops, span=WHOLE, fps=1.5)
# --8<-- [end:film]
