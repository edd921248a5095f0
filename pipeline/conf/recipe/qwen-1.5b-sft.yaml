# @package _global_
# Happy-LLM, chapter 6: fine-tuning the published Qwen2.5-1.5B, on 4 x R9700.
defaults:
  - /base
  - /model/qwen2.5-1.5b@model
  - _self_

recipe: qwen-1.5b-sft
model:
  init_from: Qwen/Qwen2.5-1.5B
pretrain:
  steps: 0
  epochs: null
sft:
  sources: [belle]
  lr: 1.0e-4
  epochs: 3.0
  batch: 256
  micro_batch: 16
  warmup: 200.0
  recompute: true
  betas: [0.9, 0.999]
  weight_decay: 0.0
  precision: bf16
eval:
  prompts: [中国的首都是, 从前有一座山，]
  chat_prompts: [你好，请介绍一下你自己。, 中国的首都是哪里？]
export:
  languages: [zh]
parallel:
  engine: deepspeed
  ranks: 4
  zero: 2
