# @package _global_
# MindSpeed-LLM's continued pretraining of Qwen2.5-7B, on 8 devices. The batch is our choice.
# To check a new machine first: pretrain.steps=50 model.length=512.
defaults:
  - /base
  - /model/qwen2.5-7b@model
  - _self_

recipe: qwen-7b
lr: 1.25e-6
corpus: [alpaca]
model:
  init_from: Qwen/Qwen2.5-7B
pretrain:
  steps: 2000
  epochs: null
  batch: 32
  micro_batch: 1
  warmup: 0.01
  precision: bf16
  recompute: true
  checkpoint_every: 500
  val_every: 500
export:
  languages: [en]
parallel:
  ranks: 8
  pp: 4
  zero: 3
