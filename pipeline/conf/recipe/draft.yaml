# @package _global_
# A small model that learns its target's distribution, to draft for it in speculative decoding.
# Set pretrain.teacher to your target, and corpus to text like that which it will write.
defaults:
  - /base
  - /model/shallow@model
  - _self_

recipe: draft
lr: 5.0e-3
corpus: [fineweb-edu]
budgets: {fineweb-edu: 200000000}
model:
  length: 1024
pretrain:
  teacher: HuggingFaceTB/SmolLM2-360M
  teacher_weight: 1.0
  micro_batch: 4
  optimizer: muon
  adamw_lr_ratio: 2.0
  betas: [0.8, 0.95]
  zero_init: true
  base_width: 256
  schedule: wsd
  decay_share: 0.6
  final_lr_ratio: 0.0
eval:
  target: ${pretrain.teacher}
  limit: 20
  code_tokens: 128
