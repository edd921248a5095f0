# @package _global_
# A published model, fine-tuned with no pretraining. Name your chats in sft.sources.
defaults:
  - /base
  - _self_

recipe: finetune
model:
  init_from: HuggingFaceTB/SmolLM2-135M
  length: 512
pretrain:
  steps: 0
  epochs: null
sft:
  sources: [demo-chat]
  lr: 3.0e-4
  batch: 1
  log_every: 5
  compile: none
# DPO runs once align.sources names preference pairs. With align.lora_rank, take ten times the rate.
align:
  lr: 5.0e-6
  batch: 2
  micro_batch: 1
  log_every: 5
  compile: none
eval:
  prompts: [The capital of France is]
  chat_prompts: ["What is the capital of France?", "Give me one tip for sleeping well."]
