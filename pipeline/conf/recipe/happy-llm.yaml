# @package _global_
# Happy-LLM, chapter 5: a small Chinese model from scratch, on 4 x R9700.
defaults:
  - /base
  - /model/llama-215m@model
  - _self_

recipe: happy-llm
lr: 2.0e-4
corpus: [seq-monkey]
tokenizer:
  # Chinese has no spaces to cut at, so training on it takes much memory for each byte.
  sample_bytes: 30000000
pretrain:
  batch: 512
  micro_batch: 16
  warmup: 0.0
  betas: [0.9, 0.999]
  weight_decay: 0.0
  precision: bf16
sft:
  sources: [belle]
  lr: 2.0e-4
  batch: 512
  micro_batch: 16
  warmup: 0.0
  betas: [0.9, 0.999]
  weight_decay: 0.0
  precision: bf16
eval:
  prompts: [中国的首都是, 从前有一座山，]
  chat_prompts: [你好，请介绍一下你自己。, 中国的首都是哪里？]
export:
  languages: [zh]
parallel:
  ranks: 4
