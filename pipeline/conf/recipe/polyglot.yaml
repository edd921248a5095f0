# @package _global_
# Our own: Chinese, English and code, 10B tokens on one node. Set parallel.ranks to your GPUs.
defaults:
  - /base
  - /model/llama-215m@model
  - _self_

recipe: polyglot
lr: 2.0e-3
corpus: [seq-monkey, fineweb-edu, starcoder-python]
# Half as much again as the mix draws, since the filter drops some and a token's bytes vary.
budgets: {seq-monkey: 6000000000, fineweb-edu: 6000000000, starcoder-python: 3000000000}
filter:
  val_share: 0.001
tokenizer:
  # Room for the common Chinese characters and words, while an id still fits in two bytes.
  vocab_size: 49152
model:
  vocab_size: null
  length: 2048
pretrain:
  tokens: 10000000000
  epochs: null
  batch: 256
  mix: {seq-monkey: 0.4, fineweb-edu: 0.4, starcoder-python: 0.2}
  optimizer: muon
  adamw_lr_ratio: 2.0
  zero_init: true
  schedule: wsd
  warmup: 0.01
  decay_share: 0.6
  final_lr_ratio: 0.0
sft:
  sources: [belle]
  lr: 2.0e-4
  batch: 64
eval:
  prompts: [中国的首都是, The capital of France is, "def fibonacci(n):"]
  chat_prompts: [中国的首都是哪里？, "What is the capital of France?"]
export:
  languages: [zh, en]
