# @package _global_
# GRPO on GSM8K's training questions, from a published model. The rate and sizes are untuned.
defaults:
  - /base
  - _self_

recipe: gsm8k
model:
  init_from: Qwen/Qwen2.5-0.5B-Instruct
  length: 1024
pretrain:
  steps: 0
  epochs: null
sft:
  system: Reason step by step, and give the final number after "####".
rl:
  sources: [gsm8k-train]
  reward: math
  max_tokens: 512
  batch: 32
eval:
  tasks: [gsm8k]
  chat_prompts: ["A crate holds 12 eggs. I buy 3 crates and break 5 eggs. How many are left?"]
