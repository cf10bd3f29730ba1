"""Types that every model shares. Imports no torch."""

from typing import Literal

Tokens = tuple[int, ...]
Precision = Literal["fp32", "fp16", "bf16"]
TrainingPrecision = Literal["fp32", "bf16"]  # also of the multiple-choice models that training produces
Device = Literal["auto", "cpu", "cuda"]

NOT_FINITE_MESSAGE = "The reader gave NaN or an infinite value. Check its weights, and use fp32."
