"""Whitening a clean CSV file with NumPy and scikit-learn: table.py FILE OUT"""

import sys
from pathlib import Path

import numpy as np
from sklearn.decomposition import PCA

file, out = map(Path, sys.argv[1:])
white = PCA(whiten=True, svd_solver="covariance_eigh").fit_transform(np.loadtxt(file, delimiter=",", skiprows=1))
out.mkdir()
np.save(out / "whitened.npy", white)
np.savetxt(out / "whitened.csv", white, "%.17g", ",")
