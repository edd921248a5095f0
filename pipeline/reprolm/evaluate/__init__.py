"""Scoring models: held-out loss, lm-eval tasks, HumanEval and speculative decoding."""
