# @package _global_
# AMD-Llama-135m from scratch, on 4 nodes of 8 MI250 devices.
defaults:
  - /base
  - /model/amd-135m@model
  - _self_

recipe: amd-135m
lr: 6.0e-4
corpus: [slimpajama, gutenberg]
filter:
  val_share: 0.001
tokenizer:
  init_from: amd/AMD-Llama-135m
pretrain:
  tokens: 670000000000
  epochs: null
  batch: 1024
  warmup: 2000.0
  precision: bf16
eval:
  tasks: [amd-135m]
export:
  languages: [en]
parallel:
  ranks: 32
