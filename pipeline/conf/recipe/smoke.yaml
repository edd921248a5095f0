# @package _global_
# Every stage on real text in about a minute, for CI. The model learns next to nothing.
defaults:
  - /base
  - /model/tiny@model
  - _self_

recipe: smoke
lr: 3.0e-3
corpus: [sotu-early]
filter:
  val_share: 0.05
tokenizer:
  vocab_size: 1024
pretrain:
  steps: 20
  epochs: null
  batch: 8
  compile: none
  val_every: 10
  log_every: 2
  checkpoint_every: 10
sft:
  sources: [demo-chat]
  lr: 1.0e-3
  steps: 6
  epochs: null
  batch: 4
  compile: none
  val_every: 1000
  log_every: 2
eval:
  sample_tokens: 16
