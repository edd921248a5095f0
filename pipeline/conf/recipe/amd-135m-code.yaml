# @package _global_
# AMD-Llama-135m-code: continued on Python, on 8 MI250 devices. It starts from your own run:
#   reprolm checkpoints export snapshots/amd-135m
# To start from AMD's weights instead, set model.init_from=amd/AMD-Llama-135m.
defaults:
  - /base
  - /model/amd-135m@model
  - _self_

recipe: amd-135m-code
lr: 3.0e-4
corpus: [starcoder-python]
filter:
  val_share: 0.001
model:
  init_from: snapshots/amd-135m
pretrain:
  steps: 42000
  epochs: null
  batch: 256
  warmup: 2000.0
  precision: bf16
export:
  languages: [en]
parallel:
  ranks: 8
