"""RelTR (Cong, Yang and Rosenhahn, TPAMI 2023): each query predicts one whole triplet."""
