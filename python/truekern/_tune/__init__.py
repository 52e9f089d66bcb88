"""Autotuning: tune, tune_model and Tuner."""
