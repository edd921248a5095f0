# @package _global_
# GRPO in two minutes on a CPU. SFT teaches a tiny model to answer with a digit, from replies that
# are mostly wrong. Rewards then teach it to name the largest of four. It learns no English.
defaults:
  - /base
  - /model/toy@model
  - _self_

recipe: rl-toy
lr: 3.0e-3
corpus: [sotu-early]
filter:
  val_share: 0.05
tokenizer:
  vocab_size: 300
pretrain:
  steps: 20
  epochs: null
  batch: 8
  compile: none
sft:
  sources: [demo-guesses]
  optimizer: muon
  lr: 3.0e-3
  steps: 100
  epochs: null
  micro_batch: 16
  compile: none
  keep_best: false
rl:
  sources: [demo-digits]
  optimizer: muon
  lr: 1.0e-3
  steps: 100
  epochs: null
  micro_batch: 16
  max_tokens: 4
  val_share: 0.2
eval:
  chat_prompts: ["Largest of 3 8 1 5?", "Largest of 4 0 2 2?"]
